"""The kernel cache, used by a small kernel in a subprocess that has no root privileges."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import linesim
from tests.helpers.builders import skip_unless_ci

UID = os.geteuid() or 54_321  # has no passwd entry, as in a container
KERNEL_SOURCE = """
from linesim.kernels.jit import kernel
from tiny.constants.values import FACTOR

@kernel
def scale(value):
    return FACTOR * value
"""
SCRIPT = f"""
import json, os, sys
import linesim.kernels.jit, numba
numba.njit(lambda: 0)()  # finishes Numba's imports, which the new uid may be unable to read
if not os.geteuid():
    os.setgroups([]), os.setgid({UID}), os.setuid({UID})
from tiny.kernels import scale
exec(sys.argv[1])
print(json.dumps([scale(2), len(scale.stats.cache_hits), scale.stats.cache_path]))
"""


@pytest.fixture
def root():
    """Holds the read-only package `tiny`, and the writable directories `home` and `tmp`."""
    with tempfile.TemporaryDirectory() as name:
        (root := Path(name)).chmod(0o755)
        (root / "tiny/constants").mkdir(parents=True)
        (root / "tiny/__init__.py").touch()
        (root / "tiny/kernels.py").write_text(KERNEL_SOURCE)
        (root / "tiny/constants/values.py").write_text("FACTOR = 3")
        (root / "tiny").chmod(0o555)
        create_directory(root / "home", 0o700)
        create_directory(root / "tmp", 0o700)
        yield root


def create_directory(path, mode, uid=UID):
    path.mkdir(parents=True)
    path.chmod(mode)
    os.chown(path, uid, -1)


def run_kernel(root, setup_code="", **variables):
    """Return the kernel's result, its count of cache hits, and its cache directory."""
    environment = {
        "HOME": root / "home",
        "TMPDIR": root / "tmp",
        "PYTHONPATH": Path(linesim.__file__).parents[1],
    } | variables
    output = subprocess.check_output(
        [sys.executable, "-B", "-c", SCRIPT, setup_code],
        cwd=root,
        env={name: str(value) for name, value in environment.items() if value},
    )
    return json.loads(output)


@pytest.mark.parametrize("fault", ["read-only home", "missing home", "read-only cache"])
def test_processes_share_a_temporary_cache_if_the_default_is_unwritable(root, fault):
    if fault == "read-only cache":
        create_directory(root / "home/.cache/linesim", 0o500)
    (root / "home").chmod(0o500)
    home = "/dev/null/missing" if fault == "missing home" else root / "home"
    result, hit_count, directory = run_kernel(root, HOME=home)
    assert (result, hit_count) == (6, 0)
    assert Path(directory).is_relative_to(root / f"tmp/linesim-cache-{UID}")
    assert run_kernel(root, HOME=home) == [6, 1, directory]


@pytest.mark.parametrize(("mode", "uid"), [(0o777, UID), (0o755, UID + 1), (0o770, UID)])
def test_a_directory_that_another_user_can_write_is_not_used(root, capfd, mode, uid):
    if os.geteuid() and mode != 0o777:
        skip_unless_ci("changing the owner of a directory needs root")
    create_directory(directory := root / f"tmp/linesim-cache-{UID}", mode, uid)
    (root / "home").chmod(0o500)
    assert run_kernel(root) == [6, 0, None]
    assert not list(directory.iterdir())
    reason = "writable by other users" if uid == UID else "owned by another user"
    assert f"{directory}: {reason}" in capfd.readouterr().err


def test_a_uid_without_a_home_directory_uses_the_temporary_cache(root):
    if os.geteuid():
        skip_unless_ci("changing the uid needs root")
    assert Path(run_kernel(root, HOME=None)[2]).is_relative_to(root / "tmp")


def test_concurrent_processes_compile_a_kernel_once(root):
    with ThreadPoolExecutor() as executor:
        results = [result[:2] for result in executor.map(run_kernel, [root, root])]
    assert sorted(results) == [[6, 0], [6, 1]]


def test_a_failed_save_does_not_fail_the_kernel(root):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    assert run_kernel(root, limit_file_size)[:2] == [6, 0]
    assert [path.suffix for path in root.rglob("*.nb*")] == [".nbi"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_corrupt_file_is_compiled_again_and_repaired(root, suffix):
    run_kernel(root)
    (path,) = root.rglob(f"*.{suffix}")
    content = path.read_bytes()
    middle = len(content) // 2
    for corrupt in (b"", content[:middle], content[:middle] + bytes(64) + content[middle + 64 :]):
        path.write_bytes(corrupt)
        assert run_kernel(root)[:2] == [6, 0]
    assert run_kernel(root)[:2] == [6, 1]


def test_the_data_file_of_another_signature_is_not_loaded(root):
    run_kernel(root, "scale(0.5)")
    float_file, integer_file = sorted(root.rglob("*.nbc"))
    integer_file.write_bytes(float_file.read_bytes())
    assert run_kernel(root)[:2] == [6, 0]


def test_an_edit_recompiles_only_the_kernels_that_import_it(root):
    run_kernel(root)
    (root / "tiny/constants/unrelated.py").write_text("OTHER = 1")
    assert run_kernel(root)[:2] == [6, 1]
    (root / "tiny/constants/values.py").write_text("FACTOR = 5")
    assert run_kernel(root)[:2] == [10, 0]
