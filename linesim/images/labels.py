"""Class labels from the layout of an image directory, and directory names for class labels."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from linesim.errors import InputError
from linesim.images.annotations.layout import IMAGE_DIRECTORY
from linesim.images.annotations.records import AnnotatedImage
from linesim.images.files import normalize_name

_NON_CLASS_DIRECTORY = re.compile(
    IMAGE_DIRECTORY.pattern + r"|data|(train(ing)?|val(id(ation)?)?|test(ing)?)(20\d\d)?",
    re.IGNORECASE,
)
_CLEAN_CLASS = re.compile(r"good|ok|clean|normal|no.?defects?", re.IGNORECASE)
_NUMBER_SUFFIX = re.compile(r"[-_ .]*\(?\d+\)?$")
_UNSAFE_CHARACTER = re.compile(r'[\x00-\x1f<>:"/\\|?*%]|^\.|[. ]$')


def escape_directory_name(label: str) -> str:
    """Percent-encode the characters of `label` that are unsafe in a directory name.

    >>> escape_directory_name("../oil spot")
    '%2E.%2Foil spot'
    """
    return _UNSAFE_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", label)


def infer_labels(images: Sequence[AnnotatedImage], root: Path) -> list[str | None]:
    """Return the class of each image under `root`: from its annotations, directory or file name.

    If the annotations define the classes, a clean image has none unless its path names one.
    """
    annotated = list(map(_find_dominant_label, images))
    known = {defect.label for image in images for defect in image.defects if defect.label}
    hierarchies = [_list_class_directories(image.path.relative_to(root)) for image in images]
    stems = [_NUMBER_SUFFIX.sub("", normalize_name(image.path.stem)) for image in images]
    has_directories = len({hierarchy[-1] for hierarchy in hierarchies if hierarchy}) > 1
    if all(map(str.isdigit, known)):  # indices without names, which the paths may supply
        pairs = {(stem, label) for stem, label in zip(stems, annotated, strict=True) if label}
        are_stems_names = all(
            len(set(column) - {""}) == len(pairs) for column in zip(*pairs, strict=True)
        )
        uses_paths = has_directories or are_stems_names
    else:
        uses_paths = has_directories and len(known) == 1
    if uses_paths:
        return list(_infer_path_labels([image.path for image in images], root, hierarchies, stems))
    labels = []
    for hierarchy, stem, label in zip(hierarchies, stems, annotated, strict=True):
        names = [*hierarchy[::-1], stem] if has_directories or not label else [stem]
        valid = (name for name in names if name in known or (not label and is_clean_class(name)))
        labels.append(next(valid, label))
    return labels


def is_clean_class(label: str) -> bool:
    return bool(_CLEAN_CLASS.fullmatch(label))


def _find_dominant_label(image: AnnotatedImage) -> str | None:
    """Return the label whose boxes have the largest total area."""
    areas = Counter[str]()
    for defect in image.defects:
        if defect.label:
            areas[defect.label] += defect.box.area
    return max(areas, key=areas.__getitem__, default=None)


def _infer_path_labels(
    paths: list[Path], root: Path, hierarchies: list[list[str]], stems: list[str]
) -> list[str]:
    top_level_names = {hierarchy[0] for hierarchy in hierarchies if hierarchy}
    if len(top_level_names) > 1 and len(deepest := max(hierarchies, key=len)) > 1:
        raise InputError(
            f"either {deepest[0]} or {deepest[-1]} could be a class in {root}; use --label-pattern "
            "'^[^/]+' for the outer directories, or '([^/]+)/[^/]+$' for the inner"
        )
    directories = [hierarchy[-1] if hierarchy else None for hierarchy in hierarchies]
    if len(set(directories) - {None}) > 1 or all(directories):
        return [
            directory or _reject_path(path, "is outside the class directories; move or remove it")
            for path, directory in zip(paths, directories, strict=True)
        ]
    return [
        stem
        or _reject_path(path, "has no class; use a directory per class, or names like hole_1.png")
        for path, stem in zip(paths, stems, strict=True)
    ]


def extract_matches(paths: Sequence[str], pattern: str, option: str) -> list[str]:
    """Return the match of the regular expression `pattern`, or of its first group, in each path.

    `option` is the name under which the user supplied `pattern`, for error messages.
    """
    try:
        expression = re.compile(normalize_name(pattern))
    except re.error as error:
        raise InputError(f"{option} {pattern} is not a regular expression: {error}") from error
    return [
        ((match := expression.search(normalize_name(path))) and match[min(expression.groups, 1)])
        or _reject_path(path, f"does not match {option} {pattern}; change the pattern")
        for path in paths
    ]


def _list_class_directories(path: Path) -> list[str]:
    """Return the directory names in the relative `path` that could be labels, outermost first."""
    names = (normalize_name(unquote(name)) for name in path.parts[:-1])
    return [name for name in names if not _NON_CLASS_DIRECTORY.fullmatch(name)]


def _reject_path(path: Path | str, reason: str) -> str:
    raise InputError(f"{path} {reason}")
