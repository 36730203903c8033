"""Arguments and options that several commands share, and the objects that they resolve to."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from linesim.config.units import DURATION_UNITS, LENGTH_UNITS, SPEED_UNITS, parse_quantity
from linesim.errors import InputError
from linesim.util.progress import ProgressCallback

if TYPE_CHECKING:
    from linesim.archive.database import Archive
    from linesim.config.settings import Settings
    from linesim.datasets.examples import Example

CLASSIFIER_HELP = "Classifier: kernel (default), knn, knn-1 or lda-mlp."
CONFIG_HELP = "Preset name or TOML file."

Config = Annotated[str, Argument(help=CONFIG_HELP, metavar="CONFIG")]
ConfigOption = Annotated[str, Option("--config", help=CONFIG_HELP, metavar="CONFIG")]
Assignments = Annotated[
    list[str] | None, Option("--set", help="Override a setting. Repeatable.", metavar="KEY=VALUE")
]
AsJson = Annotated[bool, Option("--json", help="Print only JSON Lines.")]
ModelFile = Annotated[Path | None, Option("--model", help="Model file.", metavar="FILE")]
DetectorFile = Annotated[
    Path | None, Option("--detector", help="Detector file from train-detector.", metavar="FILE")
]
ArchiveUrl = Annotated[
    str | None,
    Option("--archive", help="Archive path or URL.  [default: linesim.db]", metavar="PATH_OR_URL"),
]
RunId = Annotated[str | None, Option("--run", help="Use only this run.", metavar="ID")]
LatestRunId = Annotated[
    str | None, Option("--run", help="Run ID.  [default: the latest]", metavar="ID")
]

# For commands that start a line.
Speed = Annotated[str | None, Option(help="Web speed in m/s, or as 1800m/min.", metavar="40")]
Width = Annotated[str | None, Option(help="Web width. Adds cameras as needed.", metavar="7m")]
Duration = Annotated[str | None, Option(help="Run time, as 30s, 5min or 8h.", metavar="30s")]
Seed = Annotated[int | None, Option(help="Random seed of the simulated web.", metavar="N")]
Source = Annotated[
    Path | None, Option(help="Replay these images instead of simulating.", metavar="PATH")
]
Loop = Annotated[bool, Option("--loop", help="Replay the images indefinitely.")]
Continuous = Annotated[bool, Option("--continuous", help="Treat the images as one continuous web.")]

# For commands that read images.
Images = Annotated[list[Path], Argument(help="Image files and directories.", metavar="IMAGE")]
Dataset = Annotated[
    str, Argument(help="Directory of labeled images, archive or preset.", metavar="DATA")
]
Descriptors = Annotated[
    list[str] | None,
    Option("--descriptor", help="As name or name:key=value. Repeat to combine.", metavar="NAME"),
]
PixelMm = Annotated[float | None, Option(help="Pixel size of the images.", metavar="MM")]
Boxes = Annotated[bool, Option("--boxes", help="Use each annotated defect as an example.")]
LabelPattern = Annotated[
    str | None, Option(help="Pattern that extracts the class from a path.", metavar="REGEX")
]


def resolve_settings(
    config: str = "paper",
    assignments: list[str] | None = None,
    overrides: Mapping[str, object] | None = None,
) -> Settings:
    """Load `config` with the `--set` assignments. `overrides` maps setting keys to flag values."""
    from linesim.config.loading import load_settings

    return load_settings(config, assignments or (), overrides)


def resolve_line_settings(
    config: str,
    assignments: list[str] | None,
    speed: str | None,
    width: str | None,
    duration: str | None,
    seed: int | None,
    source: Path | None,
    loop: bool,
    continuous: bool,
    model: Path | None,
    detector: Path | None,
    archive_url: str | None,
) -> Settings:
    """Return the settings for a command that starts a line."""
    from linesim.config.loading import override_web_width

    overrides = {
        "line.speed_m_s": None if speed is None else parse_quantity(speed, SPEED_UNITS),
        "line.duration_s": None if duration is None else parse_quantity(duration, DURATION_UNITS),
        "line.seed": seed,
        "source.path": source,
        "source.loop": loop or None,
        "source.continuous": continuous or None,
        "classifier.model": model,
        "detector.model": detector,
        "archive.url": archive_url,
    }
    settings = resolve_settings(config, assignments, overrides)
    if settings.simulated and (loop or continuous):
        raise InputError("--loop and --continuous apply only to image files; add --source")
    if width is None:
        return settings
    if not settings.simulated:
        raise InputError("--width applies only to simulated web; omit it for image files")
    return override_web_width(settings, parse_quantity(width, LENGTH_UNITS))


@contextlib.contextmanager
def open_archive(url: str | None) -> Iterator[Archive]:
    """Open the archive at `url`, or by default the one that `linesim run` would write to."""
    from linesim.archive.database import UNAVAILABLE_ERRORS, Archive, describe_error

    with Archive(resolve_settings(overrides={"archive.url": url}).archive.url) as archive:
        try:
            yield archive
        except UNAVAILABLE_ERRORS as error:
            raise InputError(
                f"cannot use archive {archive.name}: {describe_error(error)}"
            ) from error


def resolve_run_id(archive: Archive, run_id: str | None) -> str:
    """Return `run_id`, or by default the latest run of `archive`."""
    from linesim.archive.runs import list_run_ids

    with archive.read() as connection:
        if not (run_ids := list_run_ids(connection)):
            raise InputError(f"{archive.name} contains no run; run a line first")
    return run_id or run_ids[-1]


def open_dataset(
    data: str,
    pixel_mm: float | None,
    boxes: bool,
    label_pattern: str | None,
    assignments: list[str] | None,
    progress: ProgressCallback,
) -> contextlib.AbstractContextManager[list[Example]]:
    """Open the examples that the DATA argument and its options specify."""
    from linesim.datasets.loading import Reading, open_examples

    reading = Reading(
        pixel_mm=pixel_mm, boxes=boxes, label_pattern=label_pattern, assignments=assignments or ()
    )
    return open_examples(data, reading, progress)
