import re
import shutil
import socket
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from linesim.evaluation.scoring import match
from linesim.images.files import read_image
from linesim.records import Box
from linesim.simulator.steel_kinds import KINDS
from tests.support import noisy_web

CROWDED = ("--set", "defects.per_m2=3")


def test_help_cuts_no_command_s_summary_short_and_the_version_is_told(cli):
    assert not re.search(r"\w\.\.\.$", cli("-h").out, re.MULTILINE)
    assert re.fullmatch(r"linesim \d+\.\d+\.\d+\n", cli("--version").out)


def test_config_lists_presets_and_prints_settings(cli):
    assert {"paper", "fabric"} <= {each["preset"] for each in cli.records("config")}
    (settings,) = cli.records("config", "fabric", "--set", "line.seed=4")
    assert (settings["line"]["seed"], settings["camera"]["width_px"]) == (4, 4096)


def test_detect_finds_what_render_planted(cli, tmp_path):
    truth = cli.records("render", "--from-m", 500, "--length-m", 2, "--out", "web.png", *CROWDED)
    found = cli.records("detect", "web.png", "--masks", "masks")
    pairs = match(*([Box(*each["box_px"]) for each in side] for side in (truth, found)))
    assert len(found) == len(pairs) >= sum(each["visible"] for each in truth) - 1 > 10
    assert np.median([abs(found[b]["cd_mm"] - truth[a]["cd_mm"]) for a, b in pairs.items()]) < 1
    mask = read_image(tmp_path / "masks/web.png")
    assert np.count_nonzero(mask) / 4 == sum(each["area_mm2"] for each in found)
    assert all(mask[y, x] for each in found for x, y in each["boundary_px"])


def test_render_writes_a_sheet_and_a_training_set_of_every_kind(cli, tmp_path):
    cli("render", "steel", "--sheet", "--out", "sheet.png")
    assert read_image(tmp_path / "sheet.png").shape[0] > 4 * 160
    written = cli.records("render", "steel", "--examples", 200, "--out", "set")
    assert {each["class"] for each in written} >= set(KINDS)
    assert all(
        read_image(tmp_path / each["image"].replace(".png", "_mask.png")).any() for each in written
    )
    assert cli.records("train", "set", "--out", "m")[0]["pixel_mm"] == 0.25


def test_a_small_picture_is_segmented_whole(cli, tmp_path):
    picture = noisy_web(200, 200)
    picture[:, 40:48], picture[60:150, 90:180] = 230, 70
    Image.fromarray(picture).save(tmp_path / "a.png")
    boxes = sorted(each["box_px"] for each in cli.records("detect", "a.png", "--config", "steel"))
    assert boxes == [pytest.approx([40, 0, 8, 200], abs=6), pytest.approx([90, 60, 90, 90], abs=6)]


def test_masks_never_overwrite_an_image_or_each_other(cli, tmp_path):
    for name in ("a.png", "a.bmp"):
        Image.fromarray(noisy_web(64, 64)).save(tmp_path / name)
    assert "overwrite a.png" in cli.refusal("detect", "a.png", "--masks", ".")
    assert "overwrite the mask of" in cli.refusal("detect", ".", "--masks", "masks")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --set camera.wdth_px=3", "unknown setting camera.wdth_px"),
        ("run --speed 500", "limit of 100 m/s"),
        ("run --duration soon", "cannot read 'soon'"),
        ("run --width 1km", "camera.count"),
        ("run nothing.toml", "No such file"),
        ("run --source nowhere", "nowhere does not exist"),
        ("run --source damaged.png", "damaged"),
        ("run --model damaged.png", "not a linesim model"),
        ("run --archive damaged.png", "not a database"),
        ("serve printer", "no stage printer"),
        ("serve mqtt", "set mqtt.url"),
        ("serve modbus", "set modbus.enabled=true"),
        ("detect damaged.png", "damaged"),
        ("render --length-m 5000 --out a.png", "cannot render 5000 m"),
        ("render --out damaged.png/a.png", "cannot use damaged.png"),
        ("export", "no archive linesim.db"),
    ],
)
def test_bad_input_gets_one_line_before_anything_starts(cli, tmp_path, arguments, cause):
    (tmp_path / "damaged.png").write_bytes(b"\x89PNG" + bytes(200))
    assert cause in cli.refusal(*arguments.split())
    assert [path.name for path in tmp_path.iterdir()] == ["damaged.png"]


def test_a_taken_port_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in cli.refusal("run", "--set", f"metrics.port={port}")


def test_too_little_shared_memory_is_named(cli, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6, total=10**6))
    assert "transport.frames=inline" in cli.refusal("run")
