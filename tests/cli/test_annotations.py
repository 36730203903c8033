import json
import shutil
from pathlib import Path

import cv2
import globox
import numpy as np
import pytest
from pycocotools.coco import COCO

from linesim import api
from linesim.acquisition.sources import create_source
from linesim.archive.database import Archive
from linesim.domain.records import Box, GapCause, LineRange
from linesim.images.annotated import AnnotatedImage, Annotation, read_annotated_images
from linesim.images.annotations.writing import AnnotationWriter
from linesim.images.files import read_image
from tests.helpers.annotations import (
    EXPORTS,
    IMAGE_BOX,
    draw_levels,
    format_voc,
    list_defects,
    write_export,
    write_file,
    write_web,
)
from tests.helpers.builders import commit_coverage, create_defect, create_noisy_web, start_run

# pycocotools' `__array__` predates NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

SPOT = Box(21, 31, 12, 20)


def test_every_export_trains_the_same_model(cli, tmp_path):
    records = []
    for export in EXPORTS:
        write_export(tmp_path / export, export)
        records += cli.read_records("train", export, "--boxes", "--out", "m.model")
    assert records[0]["classes"] == {"hole": 6, "scratch": 6}
    assert records == [records[0]] * len(EXPORTS)


@pytest.mark.parametrize("export", EXPORTS)
def test_whole_images_take_their_classes_from_the_annotations(tmp_path, export):
    defects_by_stem = write_export(tmp_path, export)
    with api.open_examples(tmp_path) as examples:
        labels = {Path(example.name).stem: example.label for example in examples}
    assert labels == {stem: defects[0][0] for stem, defects in defects_by_stem.items() if defects}


def test_directories_are_not_classes_if_the_annotations_have_some(tmp_path):
    write_web(*(tmp_path / name for name in ("cam1/1.png", "cam2/2.png", "cam2/3.png", "ok/4.png")))
    write_file(tmp_path / "cam1/1.xml", format_voc([("pit", SPOT)]))
    write_file(tmp_path / "cam2/2.xml", format_voc([("scale", SPOT)]))
    with api.open_examples(tmp_path) as examples:
        assert [example.label for example in examples] == ["pit", "scale", "ok"]


@pytest.mark.parametrize(
    ("stems", "expected"),
    [(["pit_1", "scale_1"], ["pit", "scale"]), (["cam_1", "cam_2"], ["1", "2"])],
)
def test_file_names_may_name_the_class_indices_of_masks(tmp_path, stems, expected):
    for index, stem in enumerate(stems, 1):
        write_web(tmp_path / f"images/{stem}.png")
        write_file(tmp_path / f"masks/{stem}.png", draw_levels((SPOT, index)))
    with api.open_examples(tmp_path) as examples:
        assert [example.label for example in examples] == expected


def test_a_box_without_a_class_is_skipped_with_a_warning(tmp_path, caplog):
    write_web(tmp_path / "cam_1.png")
    write_file(tmp_path / "cam_1.xml", format_voc([("pit", SPOT), ("", SPOT)]))
    with api.open_examples(tmp_path, api.Reading(boxes=True)) as examples:
        assert [example.label for example in examples] == ["pit"]
    assert "1 defect(s) without a class" in caplog.text


@pytest.fixture
def strips(tmp_path):
    """A directory with a clean strip, and one with a round and a rectangular defect."""
    pixels = create_noisy_web(300, 500)
    write_file(tmp_path / "strips/clean.png", pixels)
    pixels[200:230, 100:108] = 40
    write_file(tmp_path / "strips/a/spots.png", cv2.circle(pixels, (300, 90), 9, 250, -1))
    return tmp_path / "strips"


def test_masks_are_neither_inspected_nor_replayed(cli, strips):
    for name in ("a/spots_mask.png", "masks/clean.png"):
        write_file(strips / name, np.pad(np.full((20, 20), 255, np.uint8), ((9, 271), (9, 471))))
    records = cli.read_records("detect", "strips", "--coverage")
    assert {record["image"] for record in records} == {"strips/a/spots.png", "strips/clean.png"}
    assert create_source(api.load_settings(assignments=["source.path=strips"])).end_line == 600


@pytest.mark.parametrize("travel", ["vertical", "horizontal"])
def test_detect_writes_coco(cli, strips, travel):
    options = "--format", "coco", "--out", "strips/found.json", "--masks", "predicted"
    records = cli.read_records("detect", "strips", *options, f"--set=source.travel={travel}")
    coco, mask = COCO("strips/found.json"), read_image("predicted/spots.png") > 0
    assert [image["file_name"] for image in coco.imgs.values()] == ["a/spots.png", "clean.png"]
    objects = coco.imgToAnns[1]
    assert len(objects) == len(coco.anns) == 2
    assert [item["bbox"] for item in objects] == [record["box_px"] for record in records]
    assert sum(item["area"] for item in objects) == mask.sum()
    np.testing.assert_array_equal(sum(map(coco.annToMask, objects)), mask)
    spots, clean = read_annotated_images(strips)
    assert (list_defects(spots), clean.defects) == (list_record_defects(records), ())
    np.testing.assert_array_equal(spots.draw_mask(spots.defects), mask)


def list_record_defects(records):
    return [(record["class"], tuple(record["box_px"])) for record in records]


def test_detect_writes_yolo(cli, strips):
    records = cli.read_records("detect", "strips", "--format", "yolo", "--out", "out")
    assert len(records) == 2
    names = globox.AnnotationSet.parse_names_file("out/classes.txt")
    annotation = globox.Annotation.from_yolo_v5("out/labels/a/spots.txt", image_size=(500, 300))
    assert [
        (names[box.label], tuple(map(round, box.ltwh))) for box in annotation.boxes
    ] == list_record_defects(records)
    assert Path("out/labels/clean.txt").read_text() == ""
    spots, clean = read_annotated_images(Path("out"))
    assert (list_defects(spots), clean.defects) == (list_record_defects(records), ())


def test_coco_has_the_score_and_stable_categories(tmp_path):
    defects = Annotation(SPOT, "pit", score=0.75), Annotation(SPOT, "unknown")
    image = AnnotatedImage(tmp_path / "a.png", IMAGE_BOX, defects)
    AnnotationWriter("coco", tmp_path / "out", [image.path]).write_images([image], ["hole", "pit"])
    objects = COCO(tmp_path / "out/annotations.json").anns.values()
    assert [(item["category_id"], item.get("score")) for item in objects] == [(2, 0.75), (3, None)]


def test_detections_are_not_mixed_with_the_annotations_next_to_them(cli, strips):
    write_file(strips / "clean.xml", format_voc([("pit", SPOT)], size=(500, 300)))
    cli("detect", "strips", "--format", "coco", "--out", "strips/found.json")
    assert list(map(list_defects, read_annotated_images(strips))) == [[], [("pit", SPOT)]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--format coco --out mine/annotations.json", "annotations.json exists"),
        ("--format coco --out mine", "annotations.json exists"),
        ("--format yolo --out mine", "mine is not empty"),
        ("--format coco --out new.csv", "requires --out FILE.json"),
        ("--format yolo", "requires --out DIRECTORY"),
        ("--out new.json", "requires --format"),
    ],
)
def test_an_unsuitable_destination_is_rejected(cli, strips, options, message):
    write_file(path := Path("mine/annotations.json"), "mine")
    assert message in cli.read_input_error("detect", "strips", *options.split())
    assert path.read_text() == "mine"


def test_images_that_would_share_a_yolo_label_file_are_rejected(cli):
    write_web(Path("a.png"), Path("a.bmp"))
    assert "share a label" in cli.read_input_error("detect", ".", "--format=yolo", "--out=out")


@pytest.mark.parametrize("travel", ["vertical", "horizontal"])
def test_export_of_a_replay_equals_detect(cli, strips, travel):
    setting = f"--set=source.travel={travel}"
    expected = list_record_defects(cli.read_records("detect", "strips", setting))
    cli("run", "--source", "strips", setting)
    cli("export", "--format", "yolo", "--out", "out")
    spots, clean = read_annotated_images(Path("out"))
    assert (sorted(list_defects(spots)), clean.defects) == (sorted(expected), ())


def archive_replay(defect_boxes, end_line, gaps=(), **overrides):
    """Archive a looped replay of three images of 96 scan lines, with defects at web positions."""
    write_web(*(paths := [Path(f"web/{index}.png").absolute() for index in range(3)]))
    defects = [
        create_defect(
            box.y, box=box, image=str(paths[box.y // 96 % 3]), image_line=box.y // 96 * 96
        )
        for box in defect_boxes
    ]
    with Archive("linesim.db", create=True) as archive:
        start_run(archive, "r", source__path=paths[0].parent, source__loop=True, **overrides)
        commit_coverage(archive, "r", gaps, end_line=end_line, defects=tuple(defects))


def export_boxes(cli, *options):
    cli("export", "--format", "coco", "--out", "out.json", *options)
    coco = COCO("out.json")
    return {
        image["file_name"]: [item["bbox"] for item in coco.imgToAnns[image_id]]
        for image_id, image in coco.imgs.items()
    }


def test_export_takes_one_complete_inspection_of_each_image(cli, caplog):
    gaps = [LineRange(100, 110, GapCause.OVERLOAD), LineRange(200, 210, GapCause.OVERLOAD)]
    boxes = [Box(5, 10, 4, 4), Box(5, 288 + 10, 4, 4), Box(7, 384 + 20, 4, 4)]
    archive_replay(boxes, end_line=500, gaps=gaps)
    assert export_boxes(cli) == {"0.png": [[5, 10, 4, 4]], "1.png": [[7, 20, 4, 4]]}
    assert "omitted 1 image(s)" in caplog.text


def test_export_of_a_reel_takes_the_images_that_are_wholly_on_it(cli):
    boxes = [Box(5, 10, 4, 4), Box(7, 288 + 20, 4, 4)]
    archive_replay(boxes, end_line=400, timeline=[{"event": "reel", "at_s": 0.0025}])  # line 200
    assert export_boxes(cli, "--reel=1") == {"0.png": [[5, 10, 4, 4]], "1.png": []}
    Path("out.json").unlink()
    assert export_boxes(cli, "--reel=2") == {"0.png": [[7, 20, 4, 4]]}


def test_export_splits_a_defect_that_spans_two_images_and_uses_its_label(cli):
    archive_replay([Box(5, 90, 4, 10)], end_line=288)
    cli("label", "d90", "pit")
    expected = {"0.png": [[5, 90, 4, 6]], "1.png": [[5, 0, 4, 4]], "2.png": []}
    assert export_boxes(cli) == expected
    assert json.loads(Path("out.json").read_text())["categories"][0]["name"] == "pit"


def test_export_rejects_images_that_changed_since_the_run(cli):
    archive_replay([Box(5, 100, 4, 4)], end_line=288)
    Path("web/0.png").unlink()
    assert "differ from those of run r" in cli.read_input_error(
        "export", "--format=yolo", "--out=o"
    )


def test_export_of_simulated_web_as_annotations_is_rejected(cli):
    with Archive("linesim.db", create=True) as archive:
        start_run(archive, "r")
    assert "--format images" in cli.read_input_error("export", "--format=coco", "--out=a.json")


def test_export_selects_the_format_by_the_suffix(cli):
    archive_replay([SPOT], end_line=288)
    for name in ("a.JSONL", "a.csv"):
        cli("export", "--out", name)
    assert json.loads(Path("a.JSONL").read_text())["id"] == "d31"
    assert Path("a.csv").read_text().startswith("id,class,")


@pytest.mark.parametrize(
    "options",
    ["a.xlsx", "a.json", "a.xlsx --format csv", "a.jsonl --format csv", "a.csv --json"],
)
def test_export_rejects_a_suffix_of_another_format(cli, options):
    archive_replay([SPOT], end_line=288)
    assert "end it in ." in cli.read_input_error("export", "--out", *options.split())
    assert not list(Path().glob("a.*"))


@pytest.mark.parametrize("command", ["train --out m.model", "evaluate"])
def test_a_class_with_one_example_is_skipped_with_a_warning(cli, surfaces, caplog, command):
    shutil.copytree(surfaces, "data")
    write_web(Path("data/rare/1.png"))
    record = cli.read_records(*command.split(), "data")[0]
    assert set(record.get("classes") or record["by_class"]) == {"across", "along", "even"}
    assert caplog.text.count("examples: rare") == 1


def test_evaluate_keeps_the_exposures_of_one_part_in_one_fold(cli, caplog):
    """The classes are arbitrary, so only recognizing the part can predict them."""
    rng = np.random.default_rng(0)
    for part in range(40):
        texture = cv2.blur(rng.normal(120, 40, (98, 98)), rng.integers(2, 9, 2))
        for exposure, gain in enumerate((0.9, 1, 1.1, 1.2)):
            pixels = gain * texture[exposure % 2 :][:96, :96] + rng.normal(0, 0.5, (96, 96))
            write_file(Path(f"data/{'ab'[part % 2]}/{part}-{exposure}.png"), pixels.astype("u1"))
    result = cli.read_records("evaluate", "data")[0]
    assert "160 examples show the same material" in caplog.text
    assert max(result["k_fold"], result["leave_one_out"]) < 0.75


def test_evaluate_also_reports_the_accuracy_without_the_drawn_masks(cli, caplog):
    """Only the masks distinguish the classes."""
    for index in range(16):
        label, box = [("wide", Box(20, 25, 40, 8)), ("square", Box(20, 20, 18, 18))][index % 2]
        pixels = create_noisy_web(96, 160, seed=index) + draw_levels((Box(25, 25, 8, 8), 70))
        write_file(Path(f"data/{label}/{index}.png"), pixels)
        write_file(Path(f"data/{label}/{index}_mask.png"), draw_levels((box, 255)))
    result = cli.read_records("evaluate", "data")[0]
    assert result["k_fold"] == 1 > 0.75 > result["k_fold_segmented"]
    assert not caplog.text
