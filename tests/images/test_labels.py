import numpy as np
import pytest
from PIL import Image

from linesim.datasets.loading import Reading, open_examples
from linesim.errors import InputError
from linesim.images.masks import extract_silhouette
from tests.helpers.builders import create_noisy_web

SPOT = np.pad(np.ones((6, 9), bool), 12)
VOC = """<object><name>{}</name>
<bndbox><xmin>{}</xmin><ymin>3</ymin><xmax>{}</xmax><ymax>9</ymax></bndbox></object>"""


def write_images(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        is_mask = any(word in name.lower() for word in ("mask", "truth"))
        Image.fromarray(SPOT * np.uint8(255) if is_mask else create_noisy_web(*SPOT.shape)).save(
            root / name
        )
    (root / "Thumbs.db").write_text("not an image")


def load_examples(root, **options):
    with open_examples(root, Reading(**options)) as examples:
        return [(example.label, example.load(False)) for example in examples]


@pytest.mark.parametrize(
    "names",
    [
        ["device0/1.png", "oil spot/1.png"],
        ["train/images/device0/1.png", "val/oil spot/a.png", "unknown/1.png"],
        ["device0-12.png", "oil spot (3).png"],
        ["IMAGES/device0_1.jpg", "IMAGES/oil spot_1.jpg"],
    ],
)
def test_labels_are_inferred_from_directories_or_file_names(tmp_path, names):
    write_images(tmp_path, *names)
    assert [label for label, _ in load_examples(tmp_path)] == ["device0", "oil spot"]


@pytest.mark.parametrize(
    "names",
    [
        ["a/1.png", "a/1_mask.png", "b/1.png", "b/1_mask.png"],
        [
            "Source Images/a_1.bmp",
            "Source Images/b_1.bmp",
            "Ground truth/a_1.png",
            "Ground truth/b_1.png",
        ],
        ["images/a/1.png", "images/b/1.png", "masks/a/1.png", "masks/b/1_mask2.png"],
    ],
)
def test_mask_files_are_loaded_as_masks_and_not_as_examples(tmp_path, names):
    write_images(tmp_path, *names)
    examples = load_examples(tmp_path)
    assert [label for label, _ in examples] == ["a", "b"]
    assert all(np.array_equal(sample.mask, SPOT) for _, sample in examples)


def test_voc_labels_the_image_by_its_largest_box_or_every_box_separately(tmp_path):
    write_images(tmp_path, "JPEGImages/0001.png")
    (tmp_path / "Annotations").mkdir()
    boxes = VOC.format("pit", 1, 2) + VOC.format("scale", 11, 20)
    (tmp_path / "Annotations/0001.xml").write_text(f"<annotation>{boxes}</annotation>", "utf-8-sig")
    assert [label for label, _ in load_examples(tmp_path)] == ["scale"]
    shapes = [(label, sample.crop.shape) for label, sample in load_examples(tmp_path, boxes=True)]
    assert shapes == [("pit", (15, 8)), ("scale", (15, 22))]


def test_label_pattern_extracts_the_label(tmp_path):
    write_images(tmp_path, "0001_002_00.png", "0002_019_00.png")
    assert [label for label, _ in load_examples(tmp_path, label_pattern=r"_(\d+)_")] == [
        "002",
        "019",
    ]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.png", "2.png"], "1.png has no class"),
        (["a/1.png", "b/1.png", "c.png"], "c.png is outside"),
    ],
)
def test_an_unlabeled_image_is_rejected_by_name(tmp_path, names, message):
    write_images(tmp_path, *names)
    with pytest.raises(InputError, match=message):
        load_examples(tmp_path)


@pytest.mark.parametrize(
    "shape",
    [SPOT, np.tri(9, dtype=bool) & ~np.tri(9, k=-7, dtype=bool) | np.eye(9, k=1, dtype=bool)],
)
@pytest.mark.parametrize("levels", [(0, 255), (255, 0), (0, 1), (200, 90)])
def test_a_silhouette_is_its_own_mask_in_either_polarity(shape, levels):
    np.testing.assert_array_equal(extract_silhouette(np.uint8(levels)[shape.astype(int)]), shape)


def test_a_grayscale_image_has_no_silhouette():
    assert extract_silhouette(np.where(SPOT, 20, create_noisy_web(*SPOT.shape))) is None


def test_a_class_directory_may_be_named_like_a_mask_or_image_directory(tmp_path):
    names = ["ghost image", "label", "short", "solder_mask"]
    for name in names:
        (tmp_path / name).mkdir()
        Image.fromarray(create_noisy_web(*SPOT.shape)).save(tmp_path / name / "1.png")
    assert [(label, sample.mask.any()) for label, sample in load_examples(tmp_path)] == [
        (name, False) for name in names
    ]


@pytest.mark.parametrize("mask_name", ["1.png", "1_label.bmp"])
def test_a_mask_name_may_differ_from_the_image_name_only_in_its_suffix(tmp_path, mask_name):
    write_images(tmp_path, "a/1.jpg")
    Image.fromarray(SPOT * np.uint8(255)).save(tmp_path / "a" / mask_name)
    ((_, sample),) = load_examples(tmp_path)
    np.testing.assert_array_equal(sample.mask, SPOT)


def test_two_levels_of_class_directories_are_rejected_as_ambiguous(tmp_path):
    write_images(tmp_path, "a/coil0/1.png", "b/coil1/1.png")
    with pytest.raises(InputError, match="either a or coil0"):
        load_examples(tmp_path)


def test_dark_and_bright_images_of_a_dataset_share_one_bit_depth(tmp_path):
    for name, gain in (("a_1.png", 20), ("b_1.png", 80)):
        Image.fromarray(create_noisy_web(20, 20) * np.uint16(gain)).save(tmp_path / name)
    assert [sample.bit_depth for _, sample in load_examples(tmp_path)] == [14, 14]
