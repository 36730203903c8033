import base64
import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

from linesim.domain.records import Box
from linesim.errors import InputError
from linesim.images.annotated import read_annotated_images
from linesim.images.files import read_image
from tests.helpers.annotations import (
    EXPORTS,
    IMAGE_BOX,
    apply_voc_palette,
    build_coco,
    build_labelme,
    draw_levels,
    format_voc,
    format_yolo,
    list_defects,
    write_export,
    write_file,
    write_oriented,
    write_web,
)

SPOT, LINE = Box(21, 31, 12, 20), Box(110, 5, 3, 80)
SPOT_CORNERS = [(21, 31), (33, 31), (33, 51), (21, 51)]


def read_with(root, files):
    """Write an image `a.png` and `files`, and return the annotated image."""
    write_web(root / "a.png")
    for name, content in files.items():
        write_file(root / name, content)
    (image,) = read_annotated_images(root)
    return image


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_has_the_same_defects(tmp_path, export, caplog):
    expected = write_export(tmp_path, export)
    images = read_annotated_images(tmp_path)
    assert {image.path.stem: list_defects(image) for image in images} == expected
    assert {(image.box, image.ignored) for image in images} == {(IMAGE_BOX, ())}
    assert not caplog.text


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_is_decoded_as_displayed(tmp_path, orientation):
    write_oriented(path := tmp_path / "a.jpg", draw_levels((SPOT, 200)), orientation)
    with Image.open(path) as image:
        expected = np.array(ImageOps.exif_transpose(image))
    np.testing.assert_allclose(read_image(path), expected, atol=1)


@pytest.mark.parametrize("orientation", range(5, 9))
@pytest.mark.parametrize("name", ["a.xml", "a_mask.png"])
def test_annotations_of_the_stored_pixels_are_rotated_with_them(tmp_path, orientation, name):
    write_oriented(path := tmp_path / "a.jpg", stored := draw_levels((SPOT, 255)), orientation)
    write_file(tmp_path / name, format_voc([("hole", SPOT)]) if name == "a.xml" else stored)
    (image,) = read_annotated_images(tmp_path)
    np.testing.assert_array_equal(image.draw_mask(image.defects), read_image(path) > 127)


def test_annotations_of_a_resized_image_are_scaled_with_a_warning(tmp_path, caplog):
    voc = format_voc([("hole", Box(*np.multiply(SPOT, 2)))], size=(320, 192))
    assert list_defects(read_with(tmp_path, {"a.xml": voc})) == [("hole", SPOT)]
    assert "scaled to fit" in caplog.text


@pytest.mark.parametrize("size", [(96, 160), (200, 96)])
def test_a_stated_size_with_another_aspect_ratio_is_rejected(tmp_path, size):
    with pytest.raises(InputError, match=f"a.xml annotates an image of {size[0]}×.* is 160×96"):
        read_with(tmp_path, {"a.xml": format_voc([("hole", SPOT)], size)})


def test_a_stated_size_of_zero_is_ignored(tmp_path):
    image = read_with(tmp_path, {"a.xml": format_voc([("hole", SPOT)], size=(0, 0))})
    assert list_defects(image) == [("hole", SPOT)]


@pytest.mark.parametrize(
    ("files", "expected_label"),
    [
        ({}, "1"),
        ({"classes.txt": "\ufeffhole\r\nedge crack \r\n\r\n"}, "edge crack"),
        ({"classes.txt": "hole\0\nedge\tcrack\0"}, "edge crack"),
        ({"obj.names": "hole\nscratch"}, "scratch"),
        ({"data.yaml": "names: [yes, no]", "classes.txt": "a\nb"}, "no"),
        ({"steel.yml": "names:\n  1: 010\n  0: hole", "args.yaml": "epochs: 3"}, "010"),
    ],
)
def test_yolo_class_names(tmp_path, files, expected_label):
    image = read_with(tmp_path, {"a.txt": format_yolo([("scratch", LINE)]), **files})
    assert list_defects(image) == [(expected_label, LINE)]


@pytest.mark.parametrize("confidence", ["", " 0.93"])
def test_yolo_boxes_and_polygons_may_have_a_confidence(tmp_path, confidence):
    polygon = " ".join(map(str, np.divide(SPOT_CORNERS, IMAGE_BOX[2:]).ravel()))
    rows = f"0 {polygon}{confidence}\n\n{format_yolo([('scratch', LINE)]).strip()}{confidence}"
    spot, line = read_with(tmp_path, {"a.txt": rows}).defects
    assert (spot.box, spot.mask.all(), line.box, line.mask) == (SPOT, True, LINE, None)


def test_a_polygon_covers_the_pixel_centers_inside_it(tmp_path):
    triangle = {"segmentation": [[-2, -2, 4.4, 4.2, -2, 4]]}
    (defect,) = read_with(tmp_path, {"coco.json": build_coco({"a.png": [triangle]})}).defects
    assert defect.box == (0, 0, 4, 4)
    np.testing.assert_array_equal(defect.mask, np.tri(4))


def test_transposing_an_image_transposes_its_defects_and_ignored_regions(tmp_path):
    image = read_with(tmp_path, {"a_mask.png": draw_levels((SPOT.expand(2), 255), (SPOT, 1))})
    transposed = image.transpose()
    for name in ("defects", "ignored"):
        expected = image.draw_mask(getattr(image, name)).T
        np.testing.assert_array_equal(transposed.draw_mask(getattr(transposed, name)), expected)


def test_shapes_thinner_than_a_pixel_are_kept(tmp_path):
    objects = [{"bbox": [5.1, 5.1, 0.2, 0.2]}, {"segmentation": [[9, 2, 9.1, 2, 9.1, 20]]}]
    image = read_with(tmp_path, {"coco.json": build_coco({"a.png": objects})})
    assert list_defects(image) == [("hole", (5, 5, 1, 1)), ("hole", (9, 2, 1, 18))]


@pytest.mark.parametrize("density", [0.02, 0.6, 1])
@pytest.mark.parametrize("window", [SPOT, IMAGE_BOX])
def test_compressed_rle_is_decoded(tmp_path, density, window):
    mask = draw_levels((window, 1)) & (np.random.default_rng(0).random((96, 160)) < density)
    rle = coco_mask.encode(np.asfortranarray(mask))
    objects = [{"segmentation": {"size": rle["size"], "counts": rle["counts"].decode()}}]
    image = read_with(tmp_path, {"coco.json": build_coco({"a.png": objects})})
    np.testing.assert_array_equal(image.draw_mask(image.defects), mask)


def test_a_coco_crowd_is_ignored(tmp_path):
    crowd = {"iscrowd": 1.0, "segmentation": {"size": [96, 160], "counts": [98, 5, 96 * 160 - 103]}}
    image = read_with(tmp_path, {"coco.json": build_coco({"a.png": [crowd, {"bbox": SPOT}]})})
    assert list_defects(image) == [("hole", SPOT)]
    assert [region.box for region in image.ignored] == [(1, 2, 1, 5)]


def encode_bitmap(box):
    Image.new("L", box[2:], 1).save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


@pytest.mark.parametrize(
    ("shape", "expected_box", "expected_area"),
    [
        ({"shape_type": "rectangle", "points": [[33, 31], [21, 51]]}, SPOT, 240),
        ({"shape_type": "rectangle", "points": SPOT_CORNERS}, SPOT, 240),
        ({"points": SPOT_CORNERS}, SPOT, 240),
        ({"shape_type": "circle", "points": [[50, 40], [56, 48]]}, (40, 30, 20, 20), 314),
        ({"shape_type": "line", "points": [[20, 40], [60, 40]]}, (20, 35, 40, 10), 400),
        (
            {"shape_type": "linestrip", "points": [[9, 9], [39, 9], [39, 39]]},
            (9, 4, 35, 35),
            575,
        ),
        ({"shape_type": "point", "points": [[50, 40]]}, (45, 35, 10, 10), 79),
        (
            {"shape_type": "mask", "points": [[21, 31], [32, 50]], "mask": encode_bitmap(SPOT)},
            SPOT,
            240,
        ),
    ],
)
def test_labelme_shapes(tmp_path, shape, expected_box, expected_area):
    image = read_with(tmp_path, {"a.json": build_labelme([{"label": "pit", **shape}])})
    assert list_defects(image) == [("pit", expected_box)]
    assert image.draw_mask(image.defects).sum() == pytest.approx(expected_area, rel=0.02)


@pytest.mark.parametrize("convert", [np.asarray, apply_voc_palette])
@pytest.mark.parametrize("box", [SPOT, LINE._replace(width=1)])
def test_level_255_around_a_class_index_is_ignored(tmp_path, convert, box):
    image = read_with(
        tmp_path, {"a_mask.png": convert(draw_levels((box.expand(2), 255), (box, 1)))}
    )
    assert list_defects(image) == [(None, box)]
    assert image.draw_mask(image.ignored).sum() == box.expand(2).area - box.area


def test_level_255_is_ignored_in_every_mask_of_a_data_set_that_uses_it_so(tmp_path):
    write_web(tmp_path / "images/a.png", tmp_path / "images/b.png")
    write_file(tmp_path / "masks/a.png", draw_levels((SPOT, 1), (LINE, 255)))
    write_file(tmp_path / "masks/b.png", draw_levels((LINE, 255)))
    _, image = read_annotated_images(tmp_path)
    assert (image.defects, [region.box for region in image.ignored]) == ((), [LINE])


def test_a_faint_edge_of_a_white_mask_is_not_a_class(tmp_path):
    image = read_with(tmp_path, {"a_mask.png": draw_levels((SPOT.expand(1), 9), (SPOT, 255))})
    assert (list_defects(image), image.ignored) == ([(None, SPOT)], ())


@pytest.mark.parametrize(
    ("files", "mode", "expected_labels"),
    [
        ({}, "P", ["1", "2"]),
        ({"classes.txt": "scratch\nhole"}, "P", ["1", "2"]),
        ({"class_names.txt": "_background_\npit\nscale"}, "P", ["pit", "scale"]),
        (
            {"labelmap.txt": "# label\nbackground:0,0,0::\npit:128,0,0::\nscale:0,128,0::"},
            "RGB",
            ["pit", "scale"],
        ),
    ],
)
def test_adjacent_classes_of_a_mask_are_separate_defects(tmp_path, files, mode, expected_labels):
    boxes = SPOT, SPOT.translate(SPOT.width, 0)
    mask = apply_voc_palette(draw_levels((boxes[0], 1), (boxes[1], 2))).convert(mode)
    image = read_with(tmp_path, {"SegmentationClass/a.png": mask, **files})
    assert list_defects(image) == list(zip(expected_labels, boxes, strict=True))


@pytest.mark.parametrize("color", [(255, 0, 0), (0, 0, 255), (0, 128, 0), (255, 255, 255)])
@pytest.mark.parametrize("box", [SPOT, LINE])
def test_a_jpeg_mask_keeps_its_area(tmp_path, color, box):
    expected = draw_levels((box, 1))
    image = read_with(tmp_path, {"a_mask.jpg": expected[..., None] * np.uint8(color)})
    assert np.sum(image.draw_mask(image.defects) != expected) <= 0.1 * box.area


def test_a_palette_of_shades_is_a_soft_mask(tmp_path):
    shades = cv2.blur(draw_levels((SPOT, 255)), (3, 3))[..., None] * np.uint8([1, 0, 0])
    mask = Image.fromarray(shades).quantize(8)
    mask = mask.remap_palette(np.argsort(mask.getpalette()[::3]).tolist())
    assert list_defects(read_with(tmp_path, {"a_mask.png": mask})) == [(None, SPOT.expand(1))]


def test_boxes_and_a_mask_are_combined(tmp_path):
    box = Box(15, 25, 30, 20)  # excludes the last 6 rows of the spot
    mask = draw_levels((SPOT, 255), (LINE, 255))
    image = read_with(tmp_path, {"a.xml": format_voc([("pit", box)]), "a_mask.png": mask})
    assert list_defects(image) == [("pit", box), (None, LINE)]
    assert image.defects[0].mask.sum() == 12 * 14
    assert [region.box for region in image.ignored] == [(21, 45, 12, 6)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "0 0.5 0.5 0.1 0.1\n0 0.5"}, "a.txt is not YOLO: line 2: .*at least 4"),
        ({"a.txt": "0 50 40 10 10"}, "from 0 to 1, got 50 40"),
        ({"a.txt": "0 0,5 0,5 0,1 0,1"}, "line 1: .*'0,5'"),
        ({"a.txt": "0 0.5 0.5 0.1 nan"}, "from 0 to 1"),
        ({"a.txt": "0 0.5 0.5"}, "at least 4"),
        ({"a.txt": "hole 0.5 0.5 0.1 0.1"}, "line 1: .*'hole'"),
        ({"a.txt": "2 0.5 0.5 0.1 0.1", "classes.txt": "a\nb"}, "no name for class 2"),
        ({"a.txt": "0 0.5 0.5 0.1 0.1", "data.yaml": "names: [a"}, "data.yaml is not"),
        ({"labels/a.txt": "a hole"}, "a.txt is not masks, Pascal VOC"),
        ({"annotations/a.json": {"objects": []}}, "a.json is not masks, Pascal VOC"),
        ({"a.xml": format_voc([("pit", SPOT.translate(500, 0))])}, "lies outside"),
        ({"a.xml": format_voc([("pit", SPOT._replace(width=-5))])}, "is empty"),
        ({"a.xml": format_voc([], size=("nan", 1))}, "a.xml is not Pascal VOC"),
        ({"a.json": '{"shapes": [{"label"'}, "a.json is not labelme"),
        ({"a.json": build_labelme([{"label": "a", "points": []}])}, "with 0 point"),
        ({"set.json": '{"images": [{"file_name": "a.p'}, "set.json is not COCO"),
        ({"annotations/set.json": ""}, "set.json is not COCO"),
        ({"set.json": build_coco({"a.png": [{"image_id": 7}]})}, "image_id 7"),
        ({"set.json": build_coco({"a.png": [{"category_id": 7}]})}, "category_id 7"),
        ({"set.json": build_coco({"a.png": [{"bbox": [1, 2]}]})}, "expected a bbox"),
        ({"set.json": build_coco({"a.png": [{}]})}, "is empty"),
        (
            {
                "set.json": build_coco(
                    {"a.png": [{"segmentation": {"size": [96, 160], "counts": [1]}}]}
                )
            },
            "do not add up",
        ),
        (
            {
                "set.json": build_coco(
                    {"a.png": [{"segmentation": {"size": [9, 9], "counts": [1, 80]}}]}
                )
            },
            "RLE size",
        ),
        (
            {"set.json": {"images": [{"id": 1, "file_name": "a.png"}], "annotations": []}},
            "categories",
        ),
        ({"a_mask.png": np.zeros((9, 9), np.uint8)}, "is not the size of"),
    ],
)
def test_a_malformed_annotation_is_rejected_by_name(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_with(tmp_path, files)
