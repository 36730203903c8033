from pathlib import Path

import pytest

from linesim.domain.records import Box
from linesim.errors import InputError
from linesim.images.annotated import read_annotated_images
from tests.helpers.annotations import (
    build_coco,
    draw_levels,
    format_voc,
    format_yolo,
    list_defects,
    write_file,
    write_web,
)

SPOT, LINE = Box(21, 31, 12, 20), Box(110, 5, 3, 80)
MASK, VOC = draw_levels((SPOT, 255)), format_voc([("hole", SPOT)])
YOLO = format_yolo([("hole", SPOT)])


@pytest.fixture(autouse=True)
def _enter_empty_directory(tmp_path, monkeypatch):
    (tmp_path / "set").mkdir()
    monkeypatch.chdir(tmp_path / "set")


def build_spot_coco(file_name):
    return build_coco({file_name: [{"bbox": SPOT}]})


def read_boxes(image_names, files, root="."):
    write_web(*map(Path, image_names))
    for name, content in files.items():
        write_file(Path(name), content)
    images = read_annotated_images(Path(root))
    return [[defect.box for defect in image.defects] for image in images]


@pytest.mark.parametrize(
    ("image_directory", "name", "content"),
    [
        ("images", "masks/a.png", MASK),
        ("images", "masks/a.jpg.png", MASK),
        ("images", "images/mask_a.png", MASK),
        ("images/train/x/y", "labels/train/x/y/a.txt", YOLO),
        ("train/images", "train/labels/a.txt", YOLO),
        ("JPEGImages", "Annotations/a.XML", VOC),
        ("images", "result.json", build_spot_coco("/home/me/upload/a.jpg")),
        ("images/default", "annotations/instances_default.json", build_spot_coco("a.jpg")),
        ("train2017", "annotations/instances_train2017.json", build_spot_coco("a.jpg")),
        ("valid", "valid/_annotations.coco.json", build_spot_coco("D:\\data\\a.png")),
    ],
)
@pytest.mark.parametrize("root", [".", "{}", "../set/{}"])
def test_annotations_are_found_from_the_data_set_or_its_image_directory(
    image_directory, name, content, root
):
    images = [f"{image_directory}/a.jpg", f"{image_directory}/clean.jpg"]
    assert read_boxes(images, {name: content}, root.format(image_directory)) == [[SPOT], []]


def test_documents_in_a_directory_of_any_name_are_matched_by_a_unique_stem():
    assert read_boxes(["photos/a.png", "photos/b.png"], {"xml/a.xml": VOC}) == [[SPOT], []]


@pytest.mark.parametrize(
    ("root", "expected"), [(".", [[], [SPOT], [LINE]]), ("val", [[LINE]]), ("test", [[]])]
)
def test_coco_splits_may_repeat_a_file_name(root, expected):
    files = {
        "annotations/train.json": build_spot_coco("1.png"),
        "annotations/val.json": build_coco({"1.png": [{"bbox": LINE}]}),
    }
    assert read_boxes(["test/1.png", "train/1.png", "val/1.png"], files, root) == expected


@pytest.mark.parametrize(("root", "expected"), [(".", [[SPOT], [LINE]]), ("images/b", [[LINE]])])
def test_coco_file_names_are_distinguished_by_their_directories(root, expected):
    coco = build_coco({"a/1.png": [{"bbox": SPOT}], "b/1.png": [{"bbox": LINE}]})
    files = {"annotations/all.json": coco}
    assert read_boxes(["images/a/1.png", "images/b/1.png"], files, root) == expected


@pytest.mark.parametrize(
    "files", [{"coco.json": build_spot_coco("1.png")}, {"masks/1.png": MASK}], ids=["coco", "mask"]
)
def test_an_annotation_that_fits_two_images_is_rejected(files):
    with pytest.raises(InputError, match=r"could .*a/1\.png or .*b/1\.png"):
        read_boxes(["a/1.png", "b/1.png"], files)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("masks/a_m.png", MASK),
        ("labels/A1.txt", YOLO),
        ("images/a (1).xml", VOC),
        ("annotations/all.json", build_spot_coco("0af3-a.png")),
    ],
)
@pytest.mark.parametrize("root", [".", "images"])
def test_an_unmatched_annotation_is_rejected_if_an_image_would_count_as_clean(name, content, root):
    with pytest.raises(InputError, match=r"1 annotation.* match no image.*images/a\.png"):
        read_boxes(["images/a.png"], {name: content}, root)


def test_an_unmatched_annotation_is_a_warning_if_every_image_has_its_own(caplog):
    assert read_boxes(["a.png"], {"a.xml": VOC, "deleted.xml": VOC}) == [[SPOT]]
    assert "deleted.xml" in caplog.text


def test_unrelated_files_are_not_annotations(caplog):
    files = {
        "a.txt": "Taken on 2 May",
        "a.json": {"exposure_us": 20},
        "a.xml": "<camera/>",
        "log.json": '{"event": 1}\n{"event": 2}',
        "counts.txt": "coil 10 20 30",
        "b.xml": VOC,
    }
    assert (read_boxes(["a.png", "b.png"], files), caplog.text) == ([[], [SPOT]], "")


@pytest.mark.parametrize(
    ("name", "content"), [("annotations.xml", "<annotations/>"), ("train.csv", "a.png,1")]
)
def test_an_unsupported_format_is_reported(name, content, caplog):
    assert read_boxes(["a.png"], {name: content}) == [[]]
    assert f"{name} is not masks" in caplog.text


def test_two_formats_of_the_same_defects_count_once():
    read_boxes(["images/a.png"], {"labels/a.txt": YOLO, "voc_annotations/a.xml": VOC})
    assert list_defects(read_annotated_images(Path())[0]) == [("hole", SPOT)]


def test_conflicting_annotations_are_rejected():
    with pytest.raises(InputError, match=r"a\.txt and .*a\.xml annotate a\.png differently"):
        read_boxes(["a.png"], {"a.xml": VOC, "a.txt": format_yolo([("hole", LINE)])})


def test_a_photograph_in_the_mask_directory_is_rejected():
    with pytest.raises(InputError, match=r"masks/a\.png is not a mask"):
        read_boxes(["images/a.png", "masks/a.png"], {})
