"""How the Makefile chooses an interpreter, with a PATH that holds only stubs."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.builders import find_program

ROOT = Path(__file__).parents[2]
PYTHON = shlex.quote(sys.executable)
PRINT_RULE = "--eval=print-interpreter: ; @: $(info $(interpreter))"


@pytest.fixture
def checkout(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / ".python-version").write_text("3.14\n")
    return tmp_path


def write_python_stub(path, version, condition="true"):
    """Write a `python -I -c CODE` that reports `version`, and fails unless `condition` holds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    code = f"import sys; sys.version_info = {version}; sys.executable = {str(path)!r}; "
    code += "exec(sys.argv[1])"
    path.write_text(f'#!/bin/sh\n{condition} && exec {PYTHON} -c {shlex.quote(code)} "$3"\n')
    path.chmod(0o755)


def run_make(checkout, *arguments):
    return subprocess.run(
        [find_program("make"), *arguments],
        cwd=checkout,
        env={"PATH": str(checkout / "bin")},
        capture_output=True,
        text=True,
        timeout=150,
    )


def get_interpreter_name(checkout, *arguments):
    result = run_make(checkout, PRINT_RULE, "print-interpreter", *arguments)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip()).name


def test_python_3_14_is_preferred_unless_python_is_set(checkout):
    write_python_stub(checkout / "bin/python3.14", (3, 14))
    write_python_stub(checkout / "bin/python3.15", (3, 15))
    assert get_interpreter_name(checkout) == "python3.14"
    assert get_interpreter_name(checkout, "PYTHON=python3.15") == "python3.15"


@pytest.mark.parametrize(
    "condition",
    ["[ ! -e .python-version ]", '[ "$PYENV_VERSION" = 3.15 ]'],
    ids=["global version", "installed version"],
)
def test_a_pyenv_shim_that_fails_in_the_checkout_is_resolved(checkout, condition):
    write_python_stub(checkout / "bin/python3.15", (3, 15), condition)
    assert get_interpreter_name(checkout) == "python3.15"


def test_an_old_python_is_rejected_in_one_line(checkout):
    write_python_stub(checkout / "bin/python3", (3, 13))
    result = run_make(checkout, ".venv/pyvenv.cfg")
    (message,) = result.stderr.splitlines()
    assert result.returncode != 0
    assert "needs Python 3.14 or later" in message


def test_a_venv_of_an_old_python_is_rebuilt_once(checkout):
    write_python_stub(checkout / ".venv/bin/python", (3, 11))
    write_python_stub(checkout / ".venv/bin/pip", (3, 11))
    (checkout / "bin").mkdir()
    (checkout / "bin/python3").symlink_to(Path(sys.executable).resolve())
    stamp = checkout / ".venv/.product"
    for expected_to_remain in (False, True):
        stamp.touch()
        result = run_make(checkout, ".venv/pyvenv.cfg")
        assert result.returncode == 0, result.stderr
        assert (checkout / ".venv/bin/python").samefile(checkout / "bin/python3")
        assert stamp.exists() == expected_to_remain
