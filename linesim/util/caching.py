"""The cache of compiled kernels and self-trained models: its directory, and its keys."""

import contextlib
import errno
import functools
import grp
import hashlib
import logging
import os
import pwd
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from platformdirs import user_cache_path

log = logging.getLogger(__name__)
# Every service scans dozens of modules at import, for which `ast.parse` is too slow.
_IMPORT_STATEMENT = re.compile(
    r"^[ \t]*(?:lazy )?(?:from (\.*)([\w.]*) )?import (\([^)]*\)|.*)", re.MULTILINE
)


@functools.cache
def find_cache_directory(preferred_parent: str = "") -> Path | None:
    """Create and return the first candidate that only this user can write, or None.

    Numba's cache files are pickles, so any user who can write them can run code in this process.
    The candidates depend only on the user and the environment, so a line's services share one.
    """
    rejections = []
    for directory in _iter_candidates(preferred_parent):
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            _check_ownership(directory)
            with tempfile.TemporaryFile(dir=directory, buffering=0) as probe:
                probe.write(b"\0")  # an empty file can be created on a full disk
        except OSError as error:
            rejections.append(f"{directory}: {error.strerror or error}")
        else:
            return directory
    log.warning(
        "no usable cache directory (%s), so every start compiles and trains again; "
        "set XDG_CACHE_HOME to a writable directory",
        "; ".join(rejections),
    )
    return None


def _iter_candidates(preferred_parent: str) -> Iterator[Path]:
    if preferred_parent:
        yield Path(preferred_parent, "linesim").absolute()
    with contextlib.suppress(RuntimeError):  # HOME is unset and the uid has no passwd entry
        if (directory := user_cache_path("linesim")).is_absolute():
            yield directory
    with contextlib.suppress(FileNotFoundError):  # no temporary directory is writable
        yield Path(tempfile.gettempdir(), f"linesim-cache-{os.geteuid()}")


def _check_ownership(directory: Path) -> None:
    status = directory.stat()
    if {status.st_uid, directory.lstat().st_uid} != {os.geteuid()}:
        raise PermissionError("owned by another user")
    if status.st_mode & stat.S_IWOTH or (
        status.st_mode & stat.S_IWGRP and not _is_user_private_group(status.st_gid)
    ):
        raise PermissionError("writable by other users")


def _is_user_private_group(gid: int) -> bool:
    """Whether group `gid` contains only this user. Systems with such groups use umask 002."""
    try:
        group, user_name = grp.getgrgid(gid), pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return False
    return {group.gr_name, *group.gr_mem} == {user_name}


@functools.cache
def hash_package(package: Path) -> str:
    """Hash the relative path and content of every Python file under `package`, recursively."""
    if not (paths := list(package.rglob("*.py"))):
        raise FileNotFoundError(errno.ENOENT, "No Python source files to hash", str(package))
    return _hash_files(paths, package)


@functools.cache
def hash_module_with_imports(module_path: Path) -> str:
    """Hash a module and all that it imports, transitively, from its own top-level package."""
    package = module_path.parent
    while (package.parent / "__init__.py").is_file():
        package = package.parent
    visited, pending = set(), {module_path}
    while pending:
        visited.add(path := pending.pop())
        pending |= _find_imported_files(path, package) - visited
    return _hash_files(visited, package)


@functools.cache
def _find_imported_files(path: Path, package: Path) -> frozenset[Path]:
    stems = []
    source = re.sub(r"#.*", "", path.read_text(encoding="utf-8"))
    for dots, module, imported in _IMPORT_STATEMENT.findall(source):
        names = re.findall(r"[\w.]+", imported)  # each may be a submodule
        base = path.parents[len(dots) - 1] if dots else package.parent
        stems += [
            base.joinpath(*parts)
            for parts in [module.split("."), *(f"{module}.{name}".split(".") for name in names)]
            if dots or next(filter(None, parts), None) == package.name
        ]
    return frozenset(filter(None, map(_find_module_file, stems)))


@functools.cache
def _find_module_file(stem: Path) -> Path | None:
    return next(filter(Path.is_file, (stem / "__init__.py", Path(f"{stem}.py"))), None)


def _hash_files(paths: Iterable[Path], root: Path) -> str:
    return hashlib.sha256(b"".join(sorted(_hash_file(p, root) for p in paths))).hexdigest()[:12]


@functools.cache
def _hash_file(path: Path, root: Path) -> bytes:
    return hashlib.sha256(bytes(path.relative_to(root)) + b"\0" + path.read_bytes()).digest()
