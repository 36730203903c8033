"""Files of trained weights: a NumPy archive of plain arrays and a JSON header, with no pickle."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from linesim.errors import InputError
from linesim.util.writing import replace_file

_ZIP_SIGNATURE = b"PK"

Arrays = dict[str, NDArray[Any]]


class FileHeader(BaseModel, frozen=True):
    """A subclass gives both fields a default. The field names are the JSON keys in the file."""

    kind: str
    format: int


def compute_digest(header: FileHeader, arrays: Arrays) -> str:
    hasher = hashlib.sha256(header.model_dump_json().encode())
    for key, array in sorted(arrays.items()):
        hasher.update(f"{key}{array.dtype.str}{array.shape}".encode() + array.tobytes())
    return hasher.hexdigest()[:12]


def read_file_kind(path: Path) -> str | None:
    """Return the `kind` in the header of `path`, or None if it has no readable header."""
    # zipfile and NumPy raise many exception types for other or corrupt data.
    with contextlib.suppress(Exception), path.open("rb") as file:
        if file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE:
            file.seek(0)
            with np.load(file, allow_pickle=False) as entries:
                return str(json.loads(str(entries["header"]))["kind"])
    return None


class ArrayFileFormat[Header: FileHeader]:
    def __init__(self, noun: str, header_type: type[Header]) -> None:
        """`noun` names such a file in error messages."""
        self._noun, self._header_type = noun, header_type

    def write_file(self, path: Path, header: Header, arrays: Arrays) -> str:
        """Replace `path` atomically, even across a power loss. Return the digest."""
        digest = compute_digest(header, arrays)
        header_json = json.dumps(header.model_dump() | {"version": digest})
        entries: dict[str, Any] = {"header": header_json, **arrays}
        try:
            with replace_file(path, sync=True) as file:
                np.savez(file, **entries)
        except OSError as error:
            raise InputError(f"cannot write {self._noun} {path}: {error.strerror}") from error
        return digest

    def read_file(self, path: Path) -> tuple[Header, Arrays]:
        """Read `path` and verify its digest. Every failure raises `InputError`."""
        try:
            with path.open("rb") as file:
                if file.read(len(_ZIP_SIGNATURE)) != _ZIP_SIGNATURE:
                    raise self.create_read_error(path, f"the file is not a linesim {self._noun}")
                file.seek(0)
                with np.load(file, allow_pickle=False) as entries:
                    fields = self._check_fields(
                        path, json.loads(str(entries["header"])) if "header" in entries else None
                    )
                    arrays = {key: np.asarray(entries[key]) for key in entries if key != "header"}
            header = self._header_type.model_validate(fields)
        except OSError as error:
            raise self.create_read_error(path, error.strerror or "the file is corrupt") from error
        except InputError:
            raise
        except Exception as error:  # zipfile and NumPy raise many exception types for corrupt data
            raise self.create_read_error(path, "the file is corrupt") from error
        if fields.get("version") != compute_digest(header, arrays):
            raise self.create_read_error(
                path, "the file is corrupt or was edited (digest mismatch)"
            )
        return header, arrays

    def create_read_error(self, path: Path, reason: str | None) -> InputError:
        noun = self._noun
        return InputError(f"cannot read {noun} {path}: {reason}; retrain it or use another {noun}")

    def _check_fields(self, path: Path, fields: object) -> dict[str, Any]:
        declared = self._header_type.model_fields
        if not isinstance(fields, dict) or fields.get("kind") != declared["kind"].default:
            raise self.create_read_error(path, f"the file is not a linesim {self._noun}")
        if fields["format"] > declared["format"].default:
            raise InputError(f"{self._noun} {path} is from a newer linesim; upgrade to use it")
        return fields
