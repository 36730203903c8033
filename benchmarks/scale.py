"""Each offline command and each entry point of `linesim.api`, on a small and a large input.

Every figure comes from a separate process with the kernels already compiled. A command's time
includes startup. A call's time covers only the call, and its memory covers the whole process.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import inputs
from measure import LINESIM
from platformdirs import user_cache_path
from tables import format_duration, is_selected, measure_process, print_table

COLUMNS = ("Work", "Small input", "Time", "MB", "Large input", "Time", "MB", "Job ×", "Time ×")


class Input(NamedTuple):
    name: str
    size: float  # in any unit that the two inputs of a case share
    build: Callable


def define_image_input(columns, lines, defects="sparse", bits=8):
    name = f"{columns:,} × {lines:,} px" + (f", {bits} bits" if bits > 8 else "")
    return Input(
        name, columns * lines, lambda: inputs.build_web_image(columns, lines, defects, bits)
    )


def define_counted_inputs(build, unit, *counts):
    return [Input(f"{count:,} {unit}", count, lambda count=count: build(count)) for count in counts]


def define_option_inputs(*cases):
    return [Input(name, mpx, lambda text=text: text) for name, mpx, text in cases]


IMAGES = define_image_input(8192, 2048), define_image_input(8192, 61_440)
HUGE_DEFECT_IMAGES = define_image_input(96, 96, "huge"), define_image_input(4000, 4000, "huge")
DIRECTORIES = define_counted_inputs(inputs.build_crops, "images", 200, 5000)
TRAINING_SETS = define_counted_inputs(inputs.build_crops, "images", 200, 100_000)
ARCHIVES = define_counted_inputs(inputs.build_archive, "defects", 2000, 10**6)
SMALLER_ARCHIVES = define_counted_inputs(inputs.build_archive, "defects", 200, 4000)
TIMELINES = define_counted_inputs(inputs.build_timeline, "events", 10, 2000)
FAULTY_ARCHIVES = [
    Input(
        f"{count:,} defects, {count // 10:,} gaps",
        count,
        partial(inputs.build_archive, count, count // 10),
    )
    for count in (2000, 200_000)
]
STRIPS = define_counted_inputs(inputs.build_annotated_strips, "strips", 200, 2000)
FEWER_STRIPS = define_counted_inputs(inputs.build_annotated_strips, "strips", 20, 400)
ANNOTATED_STRIPS = {
    name: define_counted_inputs(
        lambda count, name=name: inputs.build_annotated_strips(count, name), "strips", 200, 5000
    )
    for name in inputs.ANNOTATION_WRITERS
}
REPLAYS = define_counted_inputs(inputs.build_replayed_archive, "strips", 200, 2000)
WINDER = "winder --slit-widths-mm=1200,1200,800,800 --roll-length-m=4000 --archive={}"

# Each case has a name, a command line, and the two inputs that replace `{}` in it.
COMMANDS = [
    ("`config`", "config {}", TIMELINES),
    (
        "`render`",
        "render --out=web.png {}",
        define_option_inputs(("2 m", 32.8, ""), ("500 Mpx", 500, "--length-m=30.5")),
    ),
    (
        "`render`, 12 bits",
        "render --out=web.png --set=camera.bit_depth=12 {}",
        define_option_inputs(
            ("512 px wide", 2.05, "--set=camera.width_px=512"),
            ("`mill-hd`", 164, "mill-hd --length-m=1"),
        ),
    ),
    (
        "`render --examples`",
        "render --out=set --examples={}",
        define_counted_inputs(int, "images", 100, 1000),
    ),
    ("`detect`", "detect {}", IMAGES),
    (
        "`detect --masks`",
        "detect {} --masks=.",
        [define_image_input(8192, n, bits=12) for n in (2048, 20_480)],
    ),
    ("`detect`, narrow web", "detect {}", [define_image_input(128, n) for n in (20_000, 900_000)]),
    ("`detect`, wide web", "detect {}", [define_image_input(n, 512) for n in (40_000, 400_000)]),
    (
        "`detect`, one huge defect",
        "detect {}",
        [define_image_input(n, n, "huge") for n in (1000, 12_000)],
    ),
    (
        "`detect --model`, a speck in each 5,000 px",
        "detect {} --model={model}",
        [define_image_input(1024, 1024, "dense"), define_image_input(8192, 4096, "dense")],
    ),
    ("`describe`", "describe {}", DIRECTORIES),
    ("`describe`, one huge defect", "describe {}", HUGE_DEFECT_IMAGES),
    ("`train`", "train {} --out=new.model", TRAINING_SETS),
    ("`train`, an archive", "train {} --out=new.model", ARCHIVES),
    ("`classify`", "classify {} --model={model}", DIRECTORIES),
    ("`classify --archive`", "classify --archive={copy} --model={model}", SMALLER_ARCHIVES),
    ("`label`", "label run-00000007 tar --archive={}", ARCHIVES),
    ("`evaluate`", "evaluate {}", DIRECTORIES),
    ("`search`", "search run-00000007 --archive={}", ARCHIVES),
    ("`search --in`", "search {crop} --in={}", DIRECTORIES),
    ("`export`, CSV", "export --format=csv --archive={}", ARCHIVES),
    ("`export`, JSON Lines", "export --format=jsonl --archive={}", ARCHIVES),
    ("`export`, images", "export --format=images --out=set --archive={}", SMALLER_ARCHIVES),
    ("`repeats`", "repeats --archive={}", ARCHIVES),
    ("`report`", "report --out=reel.html --archive={}", ARCHIVES),
    ("`report`, CSV", "report --out=reel.csv --archive={}", ARCHIVES),
    ("`report`, with gaps", "report --out=reel.html --archive={}", FAULTY_ARCHIVES),
    ("`export --reel`", "export --reel=1 --archive={}", FAULTY_ARCHIVES),
    ("`export --alarms`", "export --alarms --archive={}", FAULTY_ARCHIVES),
    ("`winder`", WINDER, FAULTY_ARCHIVES),
    ("`winder`, the sheet", f"{WINDER} --out=sheet.html", FAULTY_ARCHIVES),
    ("`winder`, CSV", f"{WINDER} --out=rolls.csv", FAULTY_ARCHIVES),
    ("`winder --json`", f"{WINDER} --json", FAULTY_ARCHIVES),
    ("`train-detector --steps 20`", "train-detector {} --steps=20 --out=new.detector", STRIPS),
    ("`evaluate-detector`", "evaluate-detector {}", FEWER_STRIPS),
    ("`evaluate-detector --detector`", "evaluate-detector {} --detector={detector}", FEWER_STRIPS),
    ("`detect --detector`", "detect {} --detector={detector}", STRIPS),
    ("`detect --coverage`, COCO", "detect {} --coverage --format=coco --out=set", STRIPS),
    ("`detect`, YOLO", "detect {} --format=yolo --out=set", STRIPS),
    ("`export`, COCO", "export --format=coco --out=set --archive={}", REPLAYS),
    ("`export`, YOLO", "export --format=yolo --out=set --archive={}", REPLAYS),
]

_SAMPLE = "sample = Pictures().read({crop})"  # this also loads the kernels
_MODEL = f"{_SAMPLE}; model = Model.load({{model}}); vector = model.describer.describe([sample])"
_EXAMPLES = f"{_MODEL}; opened = open_examples({{}}); examples = opened.__enter__()"
_OPEN_BOXES = "open_examples({}, Reading(boxes=True)).__enter__()"

# Likewise with Python code, of which only the last statement is timed.
CALLS = [
    ("load_settings", "load_settings({})", TIMELINES),
    ("read_image", "read_image({})", IMAGES),
    ("Pictures.read", f"{_SAMPLE}; Pictures().read({{}})", HUGE_DEFECT_IMAGES),
    ("sample_of", f"{_SAMPLE}; pixels = read_image({{}}); sample_of(pixels)", HUGE_DEFECT_IMAGES),
    (
        "Detection",
        "paper = load_settings(); Detection({frame}, paper); Detection({}, paper).records()",
        IMAGES,
    ),
    ("open_examples", "open_examples({}).__enter__()", TRAINING_SETS),
    ("train", f"{_EXAMPLES}; train(examples)", DIRECTORIES),
    (
        "Model.load",
        f"{_MODEL}; Model.load({{}})",
        define_counted_inputs(inputs.build_model, "examples", 200, 2000),
    ),
    (
        "Describer.describe",
        f"{_MODEL}; model.describer.describe([sample] * {{}})",
        define_counted_inputs(int, "× 96 px square", 1, 10_000),
    ),
    (
        "Model.predict",
        f"{_MODEL}; vectors = vector.repeat({{}}, axis=0); model.predict(vectors)",
        define_counted_inputs(int, "× a vector", 1, 100_000),
    ),
    ("ExampleSearch", f"{_EXAMPLES}; ExampleSearch(examples).nearest(sample)", DIRECTORIES),
    ("Archive", "Archive({})", ARCHIVES),
    ("ArchiveSearch", f"{_MODEL}; ArchiveSearch(Archive({{}})).nearest(sample)", ARCHIVES),
]


def expand_template(template, value, working_directory, quote_path):
    """Substitute the inputs into `template`, formatting each path with `quote_path`."""
    factories = {
        "": lambda: value,
        "copy": lambda: Path(shutil.copy(value, working_directory)),
        "model": lambda: inputs.build_model(200),
        "detector": inputs.build_detector,
        "crop": HUGE_DEFECT_IMAGES[0].build,
        "frame": IMAGES[0].build,
    }

    def substitute_match(match):
        replacement = factories[match[1]]()
        return quote_path(str(replacement)) if isinstance(replacement, Path) else str(replacement)

    return re.sub(r"\{(\w*)}", substitute_match, template)


def measure_command(template, value, working_directory):
    arguments = shlex.split(expand_template(template, value, working_directory, shlex.quote))
    return measure_process([*LINESIM, *arguments], cwd=working_directory, stdout=subprocess.DEVNULL)


def measure_call(template, value, working_directory):
    *setup, timed = (
        expand_template(statement, value, working_directory, "Path({!r})".format)
        for statement in template.split("; ")
    )
    code = ["from pathlib import Path", "from timeit import timeit", "from linesim.api import *"]
    code += [
        *setup,
        f"print(timeit({timed!r}, 'import gc; gc.enable()', number=1, globals=vars()))",
    ]
    with Path(working_directory, "seconds").open("w+") as output_file:
        cost = measure_process([sys.executable, "-c", "\n".join(code)], stdout=output_file)
        output_file.seek(0)
        return cost._replace(wall_s=float(output_file.read()))


def measure_warm(measure, template, value):
    """Measure a case, and repeat the measurement once if it compiled a kernel."""
    kernel_directory = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("linesim"))
    for _ in range(2):
        compiled = set(kernel_directory.rglob("*.nbc"))
        with tempfile.TemporaryDirectory(dir=inputs.get_cache_directory()) as working_directory:
            cost = measure(template, value, working_directory)
        if compiled == set(kernel_directory.rglob("*.nbc")):
            break
    return cost


def generate_rows(*names):
    cases = [(name, measure_command, *rest) for name, *rest in COMMANDS]
    cases += [(f"`api.{name}`", measure_call, *rest) for name, *rest in CALLS]
    cases += [
        (f"`api.open_examples`, annotations as {name}", measure_call, _OPEN_BOXES, strips)
        for name, strips in ANNOTATED_STRIPS.items()
    ]
    for title, measure, template, (small, large) in cases:
        if is_selected(title, names):
            cells, times = [title], []
            for case_input in small, large:
                cost = measure_warm(measure, template, case_input.build())
                cells += [case_input.name, format_duration(cost.wall_s), f"{cost.peak_mb:,.0f}"]
                times.append(cost.wall_s)
            yield *cells, f"{large.size / small.size:,.0f}", f"{times[1] / times[0]:,.1f}"


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
