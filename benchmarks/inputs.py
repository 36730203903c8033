"""Large inputs that several benchmarks share. Each is built on first use.

They are deleted when the process exits, unless `BENCH_INPUTS` names a directory to cache them in.
"""

import atexit
import functools
import itertools
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import cv2
import numpy as np
from measure import LINESIM

from linesim import api
from linesim.archive import operator_alarms, runs
from linesim.archive.writer import BatchWriter
from linesim.domain.records import (
    Alarm,
    AlarmCause,
    Batch,
    Box,
    Defect,
    GapCause,
    LineRange,
    Tag,
    View,
)
from linesim.images.files import write_image
from linesim.training.line_model import resolve_describer

QUERY_COUNT = 30
ORIGINAL_COUNT = 2000
STRIP_SHAPE = 256, 512
DISTINCT_STRIP_COUNT = 200
LINES_PER_DEFECT = 4000  # the mean spacing of defects on `paper`


@functools.cache
def get_cache_directory():
    if configured := os.environ.get("BENCH_INPUTS"):
        Path(configured).mkdir(parents=True, exist_ok=True)
        return Path(configured).absolute()
    atexit.register(shutil.rmtree, temporary_directory := Path(tempfile.mkdtemp()))
    return temporary_directory


def cache_on_disk(suffix=""):
    """Turn `build(path, *arguments)` into a function of `arguments` that returns a cached path."""

    def decorate_function(build):
        @functools.wraps(build)
        def get_path(*arguments):
            path = get_cache_directory() / (
                "-".join([build.__name__, *map(str, arguments)]) + suffix
            )
            if not path.exists():
                with tempfile.TemporaryDirectory(dir=get_cache_directory()) as temporary_directory:
                    build(partial_path := Path(temporary_directory, path.name), *arguments)
                    partial_path.rename(path)
            return path

        return get_path

    return decorate_function


@functools.cache
def simulate_samples():
    """Return the label and sample of defects that the detector cropped from simulated paper."""
    with api.open_examples("paper") as examples:
        return [(example.label, example.load(True)) for example in examples]


def get_query_samples():
    """Return samples that are in no archive."""
    return [sample for _, sample in simulate_samples()[-QUERY_COUNT:]]


@cache_on_disk(".db")
def build_archive(path, count, fault_count=0):
    """Write one reel of `count` defects from `run-00000000`, and `fault_count` gaps and alarms.

    Detecting a million defects would take an hour. So the first 2,000 go through `BatchWriter`, and
    the rest are copies at other positions, interpolating between two vectors of its class.
    """
    assert count < ORIGINAL_COUNT or count % ORIGINAL_COUNT == 0
    labels, vectors = _write_originals(path, count, fault_count)
    rng, vectors_by_class = (
        np.random.default_rng(1),
        {name: vectors[labels == name] for name in set(labels)},
    )
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        database.executescript(_CREATE_COPIES_SQL)
        for first in range(ORIGINAL_COUNT, count, ORIGINAL_COUNT):
            partner_vectors = np.empty_like(vectors)
            for name, class_vectors in vectors_by_class.items():
                partner_vectors[labels == name] = rng.permutation(class_vectors)
            weight = rng.random((ORIGINAL_COUNT, 1), np.float32)
            copies = zip(
                range(first, count),
                *(column.tolist() for column in _sample_positions(rng, first)),
                map(bytes, weight * vectors + (1 - weight) * partner_vectors),
                strict=False,
            )
            database.executemany("INSERT INTO copies VALUES (?, ?, ?, ?)", copies)
            database.executescript(_INSERT_COPIES_SQL)
        database.execute("UPDATE classes SET trained = 0 WHERE name = 'hole'")  # so it is editable
        database.commit()
        database.execute("PRAGMA journal_mode = WAL")


_CREATE_COPIES_SQL = f"""
CREATE TEMP TABLE copies (number INTEGER PRIMARY KEY, x, y, blend);
CREATE TEMP TABLE event_offset AS SELECT max(number) + 1 - {ORIGINAL_COUNT} AS value FROM events;
CREATE TEMP VIEW copied AS
    SELECT printf('run-%08d', number) AS copy, copies.*, defects.*, end_line - first_line AS lines
    FROM copies CROSS JOIN defects ON defects.rowid = number % {ORIGINAL_COUNT} + 1;
"""
_INSERT_COPIES_SQL = """
INSERT INTO defects (id, first_line, end_line, x_px, md_m, reel_md_m, cd_mm, {defect_columns})
    SELECT copy, y, y + lines, x, (y + lines / 2.0) / 2000, (y + lines / 2.0) / 2000,
        (x + width_px / 2.0 - 48) / 2, {defect_columns} FROM copied;
INSERT INTO samples (defect, first_line, x_px, vector, {sample_columns})
    SELECT copy, y, x, blend, {sample_columns} FROM copied CROSS JOIN samples ON defect = id;
INSERT INTO events (run, number, time, kind, defect, detail)
    SELECT run, number + value, time, 'defect', copy, json_object('revision', 0)
    FROM copied, event_offset;
DELETE FROM copies;
""".format(
    defect_columns="run, revision, reel, width_px, length_mm, width_mm, area_mm2, truncated, "
    "image_line, class, confidence, model, time, speed_m_s, tagged_ms, archived_ms",
    sample_columns="bit_depth, pixel_mm, descriptor, crop_png, mask_png",
)


def _sample_positions(rng, first, count=ORIGINAL_COUNT):
    lines = first * LINES_PER_DEFECT, (first + count) * LINES_PER_DEFECT
    return rng.integers(50, 7500, count), np.sort(rng.integers(*lines, count))


def _build_coverage(line_count, fault_count):
    """Return line ranges with `fault_count` evenly spaced gaps, and an alarm after each gap."""
    starts = np.linspace(0, line_count, fault_count + 2, dtype=int)[1:-1].tolist()
    bounds = [0, *(line for start in starts for line in (start, start + 100)), line_count]
    causes = itertools.cycle([None, GapCause.DARK])
    return (
        tuple(LineRange(*lines, next(causes)) for lines in itertools.pairwise(bounds)),
        tuple(Alarm(start + 100, start + 500, AlarmCause.DEFOCUS) for start in starts),
    )


def _write_originals(path, count, fault_count):
    settings, rng = api.load_settings(), np.random.default_rng(0)
    labels, samples = zip(*simulate_samples()[: min(count, ORIGINAL_COUNT)], strict=True)
    describer = resolve_describer(settings, None)
    vectors, (xs, ys) = describer.describe(samples), _sample_positions(rng, 0, len(samples))
    defects = tuple(
        Defect(
            id=f"run-{row:08}",
            box=(box := Box(int(xs[row]), int(ys[row]), *sample.crop.shape[::-1])),
            crop_box=box,
            area_px=box.area // 2,
            web_left_px=48,
            sample=sample,
            vector=vectors[row],
            descriptor=describer.version,
            tag=Tag(labels[row], 1 - rng.random() ** 8, "0" * 12),
            tagged_s=rng.uniform(0.002, 0.01),
            speed_m_s=40,
        )
        for row, sample in enumerate(samples)
    )
    line_ranges, alarms = _build_coverage(count * LINES_PER_DEFECT, fault_count)
    batch = Batch(
        detector="d",
        number=0,
        run="run",
        defects=defects,
        stretches=line_ranges,
        alarms=alarms,
        view=View(8192, 48, 8144),
    )
    with api.Archive(str(path), create=True) as archive:
        with archive.write() as connection:
            runs.start_run(connection, "run", settings, datetime.now(UTC), 0)
            for gap in line_ranges[1::2]:
                occurrence = operator_alarms.Occurrence(
                    "gap", "dark", "Too dark", gap.first_line, gap.end_line
                )
                operator_alarms.insert_alarm(connection, "run", occurrence)
        writer = BatchWriter(archive, lambda: 0.012)
        writer.commit_batches([batch])
        writer.flush_latencies()
    return np.array(labels), vectors


@cache_on_disk()
def build_crops(path, count):
    """Write one directory of crops per class. Files after the first 2,000 are hard links."""
    for number in range(count):
        label, sample = simulate_samples()[number % ORIGINAL_COUNT]
        file = path / label / f"{number}.png"
        if number < ORIGINAL_COUNT:
            write_image(file, sample.crop)
        else:
            file.hardlink_to(file.with_stem(str(number % ORIGINAL_COUNT)))


@cache_on_disk(".tif")
def build_web_image(path, columns, lines, defects="sparse", bits=8):
    """Write noisy paper with dark disks: `sparse` ones, one `huge` one, or `dense` tiny ones."""
    rng, level = np.random.default_rng(0), 160 << (bits - 8)
    tile = rng.normal(level, level / 50, (1021, 4093)).astype(np.uint8 if bits == 8 else np.uint16)
    pixels = np.pad(tile, ((0, max(lines - 1021, 0)), (0, max(columns - 4093, 0))), "wrap")
    pixels = np.ascontiguousarray(pixels[:lines, :columns])
    if defects == "huge":
        cv2.circle(pixels, (columns // 2, lines // 2), min(columns, lines) // 6, level // 2, -1)
    else:
        px_per_defect, radii = {"sparse": (4_000_000, (3, 30)), "dense": (5000, (2, 4))}[defects]
        for _ in range(pixels.size // px_per_defect + 1):
            center = int(rng.integers(columns)), int(rng.integers(lines))
            cv2.circle(pixels, center, int(rng.integers(*radii)), level // 2, -1)
    cv2.imwrite(str(path), pixels, [cv2.IMWRITE_TIFF_COMPRESSION, 1])


@cache_on_disk()
def build_annotated_strips(path, count, annotation_format="coco"):
    """Write strips, of which every second has a dark square. Later images are hard links."""
    (image_directory := path / "images").mkdir(parents=True)
    boxes = {}
    for number in range(count):
        original = number % DISTINCT_STRIP_COUNT
        file, rng = image_directory / f"{number}.png", np.random.default_rng(original)
        x, y, side = rng.integers((60, 60, 8), (400, 180, 30)).tolist()
        boxes[file] = [Box(x, y, side, side)] * (number % 2)
        if number == original:
            pixels = rng.normal(160, 3, STRIP_SHAPE).astype(np.uint8)
            for box in boxes[file]:
                pixels[box.y : box.bottom, box.x : box.right] -= 10 + side
            write_image(file, pixels)
        else:
            file.hardlink_to(file.with_stem(str(original)))
    ANNOTATION_WRITERS[annotation_format](path, boxes)


def _write_coco(directory, boxes):
    height, width = STRIP_SHAPE
    images = [
        {"id": index, "file_name": file.name, "width": width, "height": height}
        for index, file in enumerate(boxes)
    ]
    annotations = [
        {"id": index, "image_id": index, "category_id": 0, "bbox": list(box)}
        for index, image_boxes in enumerate(boxes.values())
        for box in image_boxes
    ]
    categories = [{"id": 0, "name": "spot"}]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (directory / "annotations.json").write_text(json.dumps(document))


def _write_yolo(directory, boxes):
    (directory / "labels").mkdir()
    (directory / "classes.txt").write_text("spot")
    scale = np.tile(STRIP_SHAPE[::-1], 2)
    for file, image_boxes in boxes.items():
        rows = [np.divide((x + w / 2, y + h / 2, w, h), scale) for x, y, w, h in image_boxes]
        text = "\n".join("0 {} {} {} {}".format(*row) for row in rows)
        (directory / "labels" / f"{file.stem}.txt").write_text(text)


def _write_labelme(_directory, boxes):
    height, width = STRIP_SHAPE
    for file, image_boxes in boxes.items():
        shapes = [
            {"label": "spot", "shape_type": "polygon", "points": [(x, y), (x + w, y), (x, y + h)]}
            for x, y, w, h in image_boxes
        ]
        header = {"imagePath": file.name, "imageWidth": width, "imageHeight": height}
        file.with_suffix(".json").write_text(json.dumps(header | {"shapes": shapes}))


def _write_masks(directory, boxes):
    for file, image_boxes in boxes.items():
        mask = np.zeros(STRIP_SHAPE, np.uint8)
        for box in image_boxes:
            mask[box.y : box.bottom, box.x : box.right] = 1
        write_image(directory / "masks" / file.name, mask)
    (directory / "class_names.txt").write_text("background\nspot")


ANNOTATION_WRITERS = {
    "coco": _write_coco,
    "yolo": _write_yolo,
    "labelme": _write_labelme,
    "masks": _write_masks,
}


def _run_command(*arguments):
    subprocess.run([*LINESIM, *arguments], stdout=subprocess.DEVNULL, check=True)


@cache_on_disk(".detector")
def build_detector(path):
    strips = build_annotated_strips(DISTINCT_STRIP_COUNT)
    _run_command("train-detector", strips, "--steps=300", "--out", path)


@cache_on_disk(".db")
def build_replayed_archive(path, count):
    _run_command("run", "--source", build_annotated_strips(count), "--speed=20", "--archive", path)


@cache_on_disk(".model")
def build_model(path, count):
    with api.open_examples(build_crops(count)) as examples:
        api.train(examples).save(path)


@cache_on_disk(".toml")
def build_timeline(path, count):
    events = (f'{{event="speed", at_s={n + 1}, speed_m_s={30 + n % 2}}}' for n in range(count))
    path.write_text(f'extends = "paper"\ntimeline = [{", ".join(events)}]')
