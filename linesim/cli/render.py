"""The `render` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from linesim.cli import options, output
from linesim.config.units import LENGTH_UNITS, parse_quantity
from linesim.errors import InputError


def render_images(
    output_path: Annotated[
        Path,
        Option(
            "--out", help="PNG, TIFF or BMP file, or a directory for --examples.", metavar="PATH"
        ),
    ],
    config: options.Config = "paper",
    from_m: Annotated[str, Option(help="MD position of the first scan line.", metavar="X")] = "0",
    length_m: Annotated[str, Option(help="Length of web to render.", metavar="Y")] = "2",
    cd_mm: Annotated[
        float | None, Option(min=0, help="Crop to a square around this CD position.", metavar="MM")
    ] = None,
    sheet: Annotated[
        bool, Option("--sheet", help="Render a contact sheet of all defect kinds.")
    ] = False,
    example_count: Annotated[
        int | None,
        Option(
            "--examples", min=1, help="Write a training set of N crops with masks.", metavar="N"
        ),
    ] = None,
    seed: options.Seed = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Write simulated web as an image, and print its planted defects."""
    from linesim.datasets.rendering import render_kind_sheet, render_web, write_training_set
    from linesim.images.files import write_image

    settings = options.resolve_settings(config, assignments, {"line.seed": seed})
    if sheet and example_count:
        raise InputError("--sheet and --examples are mutually exclusive; omit one")
    if sheet:
        write_image(output_path, render_kind_sheet(settings))
    elif example_count:
        with output.show_progress() as progress:
            for kind, path in write_training_set(settings, output_path, example_count, progress):
                if as_json:
                    output.print_json({"image": str(path), "class": kind})
    else:
        pixels, records = render_web(
            settings,
            parse_quantity(from_m, LENGTH_UNITS),
            parse_quantity(length_m, LENGTH_UNITS),
            cd_mm,
        )
        write_image(output_path, pixels)
        output.print_defects(records, as_json)
