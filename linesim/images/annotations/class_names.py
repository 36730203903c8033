"""The files that name the class indices of YOLO labels and of masks."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import yaml

from linesim.images.annotations.documents import report_format_errors
from linesim.images.files import normalize_name

CLASS_LIST_NAME = re.compile(r"_?(classes|class_names|labelmap)\.txt|.*\.names|_darknet\.labels")

_SEARCHED_ANCESTOR_COUNT = 3
_BACKGROUND_NAME = re.compile(r"_*(background|bg)_*", re.IGNORECASE)
_LABELMAP_ROW = re.compile(r"(.*?):(\d+),(\d+),(\d+):.*")


class ClassNames(NamedTuple):
    path: Path
    names: dict[int, str]
    colors: dict[int, tuple[int, ...]]
    """The RGB color of each index, which only `labelmap.txt` states."""

    def get_name(self, index: int) -> str:
        if index not in self.names:
            raise ValueError(f"{self.path} has no name for class {index}")
        return self.names[index]


def find_yolo_classes(directory: Path) -> ClassNames | None:
    """Return the class list that is nearest to the label files in `directory`."""
    return next(_iter_class_lists(directory, (".yaml", ".yml")), None)


def find_mask_classes(directory: Path) -> ClassNames | None:
    """Return the nearest list that starts with the background, as the indices of masks do."""
    for classes in _iter_class_lists(directory, ()):
        if _BACKGROUND_NAME.fullmatch(classes.names.get(0, "")):
            return classes
    return None


def _iter_class_lists(directory: Path, yaml_suffixes: tuple[str, ...]) -> Iterator[ClassNames]:
    for ancestor in (directory, *directory.parents)[:_SEARCHED_ANCESTOR_COUNT]:
        paths = sorted(path for path in ancestor.glob("[!.]*.*") if path.is_file())
        yaml_paths = [path for path in paths if path.suffix.lower() in yaml_suffixes]
        for path in sorted(yaml_paths, key=lambda path: path.stem != "data"):
            if re.search(rb"""names["']?\s*:""", path.read_bytes().replace(b"\0", b"")):
                yield from _read_yaml(path)
        for path in paths:
            if CLASS_LIST_NAME.fullmatch(path.name.lower()):
                yield _read_lines(path)


def _read_yaml(path: Path) -> Iterator[ClassNames]:
    with report_format_errors(path, "a YOLO data set description"):
        try:
            # `BaseLoader` builds only text, so that names such as `no` and `010` are unchanged.
            content = yaml.load(path.read_bytes(), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error
        if not isinstance(content, dict) or "names" not in content:
            return
        names = msgspec.convert(content["names"], list[str] | dict[int, str], strict=False)
    yield ClassNames(path, names if isinstance(names, dict) else dict(enumerate(names)), {})


def _read_lines(path: Path) -> ClassNames:
    """Read one name per line. CVAT's `labelmap.txt` has comments and `name:r,g,b::` rows."""
    with report_format_errors(path, "a list of class names in UTF-8"):
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    classes = ClassNames(path, {}, {})
    for index, line in enumerate(line for line in lines if line and not line.startswith("# ")):
        if match := _LABELMAP_ROW.fullmatch(line):
            classes.colors[index] = tuple(map(int, match.groups()[1:]))
        classes.names[index] = normalize_name(match[1] if match else line)
    return classes
