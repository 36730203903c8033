import numpy as np
import pytest

from linesim.config.loading import load_settings
from linesim.datasets.loading import Reading, open_examples
from linesim.domain.records import Box, Sample
from linesim.errors import InputError
from linesim.images.crops import write_sample
from linesim.images.files import write_image
from linesim.images.masks import mask_to_image
from linesim.simulator.cutouts import extract_cutouts, load_cutout_kinds
from linesim.simulator.defect_layout import DefectLayout
from linesim.simulator.web import SimulatedWeb
from linesim.training.augmentation import augment_examples
from tests.helpers.annotations import format_voc

IMAGE_BOX = Box(0, 0, 160, 120)
SPOT, LINE = Box(20, 30, 12, 20), Box(110, 0, 4, 120)


def create_image(*defects, level=100):
    """Return an image and mask with each (box, gain), lit by a left-to-right gradient."""
    light = np.tile(np.linspace(0.85, 1.15, 160) * level, (120, 1))
    mask = np.zeros((120, 160), bool)
    for box, gain in defects:
        light[box.to_slices(IMAGE_BOX)] *= gain
        mask[box.to_slices(IMAGE_BOX)] = True
    return light.round().astype(np.uint8 if level < 200 else np.uint16), mask


def write_masked_image(path, *defects):
    pixels, mask = create_image(*defects)
    write_image(path, pixels)
    write_image(path.with_stem(f"{path.stem}_mask"), mask_to_image(mask))


def write_voc_boxes(path, **boxes):
    path.write_text(format_voc(boxes.items(), IMAGE_BOX[2:]))


def draw_template(kind, max_length_px=1000, seed=0):
    return kind.draw_template(np.random.default_rng(seed), max_length_px)


@pytest.mark.parametrize("level", [60, 30_000])
def test_each_defect_is_extracted_relative_to_its_local_background(level):
    cutouts = extract_cutouts(*create_image((SPOT, 0.5), (LINE, 1.5), level=level))
    line, spot = sorted(cutouts, key=lambda cutout: -cutout.length_px)
    for (light, mask), box, gain in ((spot, SPOT, 0.5), (line, LINE, 1.5)):
        assert mask.sum() == box.area
        assert light[mask] == pytest.approx(gain, abs=0.03)
        light[2:-2, 2:-2] = 1
        assert (light == 1).all()
    assert (spot.length_px, line.length_px) == (20, 120)


def test_defect_truncated_by_the_image_border_is_feathered():
    ((light, _),) = extract_cutouts(*create_image((LINE, 1.5)))
    assert np.abs(np.diff(light, axis=0)).max() < 0.2


def test_fully_masked_black_image_yields_unit_light():
    ((light, _),) = extract_cutouts(np.zeros((9, 9), np.uint8), np.ones((9, 9), bool))
    assert (light == 1).all()


def test_cutouts_are_flipped_but_not_resized_or_rotated(tmp_path):
    write_masked_image(tmp_path / "hook_1.png", (SPOT, 0.5), (Box(32, 30, 6, 4), 0.5))
    masks = [
        draw_template(load_cutout_kinds(tmp_path, 0.1)["hook"], seed=seed).mask
        for seed in range(20)
    ]
    assert len({mask.tobytes() for mask in masks}) == 4
    assert {(mask.any(1).sum(), mask.any(0).sum()) for mask in masks} == {(20, 18)}


def test_boxes_set_the_class_but_not_the_shape(tmp_path):
    write_image(tmp_path / "coil_1.png", create_image((SPOT, 0.5), (LINE, 1.5))[0])
    write_voc_boxes(
        tmp_path / "coil_1.xml", spot=SPOT.expand(8), line=LINE.expand(8).intersect(IMAGE_BOX)
    )
    kinds = load_cutout_kinds(tmp_path, 0.25)
    assert list(kinds) == ["line", "spot"]
    spot = draw_template(kinds["spot"])
    assert spot.mask.sum() == pytest.approx(SPOT.area, rel=0.2)
    assert spot.transmission.min() == pytest.approx(0.5, abs=0.03)


def test_texture_that_fills_its_box_fades_at_the_corners(tmp_path):
    pits = [(Box(x, y, 3, 3), 0.5) for x in range(30, 120, 10) for y in range(20, 100, 10)]
    write_image(tmp_path / "pits_1.png", create_image(*pits)[0])
    write_voc_boxes(tmp_path / "pits_1.xml", pits=Box(30, 20, 83, 73))
    light = draw_template(load_cutout_kinds(tmp_path, 0.25)["pits"]).transmission
    assert light.min() < 0.55
    assert light[:14, :14].min() > 0.95


def test_crop_with_recorded_pitch_is_rescaled(tmp_path):
    pixels, mask = create_image((SPOT, 0.5))
    write_sample(tmp_path / "spot_1.png", Sample(crop=pixels, mask=mask, bit_depth=8, pixel_mm=0.5))
    kind = load_cutout_kinds(tmp_path, 0.25)["spot"]
    assert kind.max_length_mm == 10
    assert draw_template(kind).mask.sum() == pytest.approx(4 * SPOT.area, rel=0.02)


def test_cutouts_longer_than_the_limit_are_excluded(tmp_path):
    write_masked_image(tmp_path / "mark_1.png", (SPOT, 0.5), (LINE, 1.5))
    kind = load_cutout_kinds(tmp_path, 0.25)["mark"]
    assert {draw_template(kind, 120, seed).mask.sum() for seed in range(20)} == {
        SPOT.area,
        LINE.area,
    }
    assert {draw_template(kind, 119, seed).mask.sum() for seed in range(20)} == {SPOT.area}
    with pytest.raises(InputError, match=r"every mark .* longer than 19 px"):
        draw_template(kind, 19)


def test_error_names_the_image_without_mask_or_box(tmp_path):
    write_masked_image(tmp_path / "spot_1.png", (SPOT, 0.5))
    write_image(tmp_path / "spot_2.png", create_image()[0])
    with pytest.raises(InputError, match=r"spot_2\.png has no mask"):
        load_cutout_kinds(tmp_path, 0.25)


def test_box_outside_its_image_is_rejected(tmp_path):
    write_image(tmp_path / "spot_1.png", create_image()[0])
    write_voc_boxes(tmp_path / "spot_1.xml", spot=SPOT.translate(500, 0))
    with pytest.raises(InputError, match=r"spot_1\.png is empty or lies outside"):
        load_cutout_kinds(tmp_path, 0.25)


def test_directory_with_only_empty_masks_is_rejected(tmp_path):
    write_masked_image(tmp_path / "spot_1.png")
    with pytest.raises(InputError, match="mark no defect"):
        load_cutout_kinds(tmp_path, 0.25)


def test_cutouts_above_the_total_pixel_limit_are_rejected(tmp_path, monkeypatch):
    write_masked_image(tmp_path / "mark_1.png", (SPOT, 0.5), (LINE, 1.5))
    monkeypatch.setattr("linesim.simulator.cutouts.MAX_TOTAL_PX", 3000)
    with pytest.raises(InputError, match="limit of 3,000 px"):
        load_cutout_kinds(tmp_path, 0.25)


def test_cutouts_appear_in_rendered_frames_and_in_the_layout(tmp_path):
    write_masked_image(tmp_path / "spot_1.png", (SPOT, 0.5))
    write_masked_image(tmp_path / "line_1.png", (LINE, 1.5))
    overrides = [
        f"defects.images={tmp_path}",
        "defects.streaks_per_km=0",
        "defects.repeats_per_km=0",
    ]
    clean_settings, planted_settings = (
        load_settings("steel", [*overrides, f"defects.per_m2={n}"]) for n in (0, 40)
    )
    clean_frame, frame = (
        SimulatedWeb(settings).read_frame(0, 1024)
        for settings in (clean_settings, planted_settings)
    )
    layout = DefectLayout(planted_settings)
    defects = list(layout.iter_defects(0, 800))
    assert {(defect.kind, defect.area_px) for defect in defects} == {("spot", 240), ("line", 480)}
    for defect in defects:
        assert defect.canvas.height <= layout.max_defect_lines
        slices = defect.box.to_slices(frame.box)
        gain = np.median(frame.pixels[slices] / clean_frame.pixels[slices])
        assert gain == pytest.approx(0.5 if defect.kind == "spot" else 1.5, abs=0.1)


def test_augmentation_crops_each_masked_defect_like_the_detector(tmp_path):
    for index in (1, 2):
        write_masked_image(
            tmp_path / f"spot_{index}.png", (SPOT, 0.5), (SPOT.translate(80, 50), 0.5)
        )
        write_masked_image(tmp_path / f"line_{index}.png", (LINE, 1.5))
    with open_examples(tmp_path, Reading(pixel_mm=0.25)) as examples:
        augmented = list(augment_examples(examples))
    for label, box in (("spot", SPOT), ("line", LINE)):
        samples = [example.load(True) for example in augmented if example.label == label]
        shape = np.median([sample.crop.shape for sample in samples], axis=0)
        assert shape == pytest.approx((box.height + 12, box.width + 12), abs=8)
        assert np.ptp([np.median(sample.crop) for sample in samples]) > 40


@pytest.mark.parametrize("image_type", ["no masks", "silhouettes", "tight crops"])
def test_augmentation_skips_unmasked_silhouette_and_tightly_cropped_images(tmp_path, image_type):
    pixels, mask = create_image((SPOT, 0.5))
    tight = SPOT.expand(6).to_slices(IMAGE_BOX)
    for name in ("a_1.png", "a_2.png", "b_1.png", "b_2.png"):
        if image_type == "tight crops":
            sample = Sample(crop=pixels[tight], mask=mask[tight], bit_depth=8, pixel_mm=0.5)
            write_sample(tmp_path / name, sample)
        else:
            write_image(
                tmp_path / name, pixels if image_type == "no masks" else mask_to_image(mask)
            )
    with open_examples(tmp_path) as examples:
        assert not list(augment_examples(examples))


def test_augmentation_is_skipped_if_a_class_has_one_example(tmp_path):
    for name in ("a_1.png", "a_2.png", "b_1.png"):
        write_masked_image(tmp_path / name, (SPOT, 0.5))
    with open_examples(tmp_path) as examples:
        assert not list(augment_examples(examples))
