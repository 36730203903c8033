"""Start-up of `linesim` as a subprocess."""

import os
import subprocess
import sys

import pytest

SLOW_IMPORTS = {
    "cv2",
    "fastapi",
    "matplotlib",
    "numba",
    "numpy",
    "PIL",
    "rich",
    "scipy",
    "sqlalchemy",
}


def run_linesim(*arguments, **environment):
    command = [sys.executable, "-m", "linesim", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)


@pytest.mark.parametrize(
    ("arguments", "forbidden"),
    [
        ("--help", SLOW_IMPORTS | {"pydantic"}),
        ("run --help", SLOW_IMPORTS),
        ("config paper", SLOW_IMPORTS),
    ],
)
def test_help_and_config_import_no_slow_library(arguments, forbidden):
    log = run_linesim(*arguments.split(), PYTHONPROFILEIMPORTTIME="1").stderr.decode()
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & forbidden


def test_output_is_utf_8_in_any_locale(tmp_path):
    path = tmp_path / "a.toml"
    path.write_text('rolls = [{name = "rouleau é", circumference_m = 2}]', encoding="utf-8")
    stdout = run_linesim("config", path, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0").stdout
    assert "rouleau é" in stdout.decode()
