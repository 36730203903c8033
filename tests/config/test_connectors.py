import csv
import io
import os
from pathlib import Path

import pytest

from linesim.config.loading import load_settings
from linesim.config.printing import format_toml


@pytest.mark.parametrize(
    ("assignments", "expected_text"),
    [
        (["opcua.enabled=true", "opcua.host=0.0.0.0"], "requires all of them"),
        (["modbus.enabled=true", "modbus.host=0.0.0.0"], "list modbus.clients"),
        (["transport.hosts={default='192.0.2.1'}"], "linesim keys"),
        (["transport.hosts={camera='192.0.2.1'}", "transport.keys=k"], "cannot reach loopback"),
        (["transport.hosts={camra='127.0.0.1'}"], "camra, which is not a service"),
        (["points=[{name='reel', address=5}]"], "speed_m_s and reel are both at 5"),
        (["points=[{name='reel', address=0}]"], "both at 0"),
        (["points=[{name='reel', node_id='run'}]"], "reel and run are both at run"),
        (["points=[{name='grade', address=500}]"], "has no register"),
        (["points=[{name='recipe', scale=2}]"], "is text"),
        (["points=[{name='recipe', address=65530}]"], "past register 65535"),
        (["points=[{name='sped'}]"], "no point sped"),
        (["mqtt.topics.gaps=a/#"], "mqtt.topics.gaps"),
        (["mqtt.url=http://user:secret@broker"], "mqtt://host:port"),
        (["mqtt.url=mqtt://user:sec/secret@broker"], "mqtt://host:port"),
        (["mqtt.url=user:secret@broker:1883"], "mqtt://host:port"),
        (["mqtt.url=mqtt://a..b"], "mqtt://host:port"),
        (["archive.url=user:secret@db/mill"], "looks like a login"),
        (["archive.url=postgresql://u:secret@db/a", "archive.max_gb=1"], "keep_days"),
    ],
)
def test_unsafe_or_ambiguous_settings_are_rejected_without_leaking_passwords(
    cli, assignments, expected_text
):
    message = cli.read_input_error("config", *(f"--set={assignment}" for assignment in assignments))
    assert (expected_text in message, "secret" in message) == (True, False)


def test_printed_settings_round_trip_without_passwords(tmp_path):
    hosts = "transport.hosts={default='127.0.0.2', camera='127.0.0.3'}"
    settings = load_settings("paper", [hosts, "mqtt.url=mqtt://u:secret@h", "marking=[]"])
    (tmp_path / "a.toml").write_text(format_toml(settings))
    reloaded = load_settings(tmp_path / "a.toml")
    assert (reloaded.transport, reloaded.marking, reloaded.mqtt.url) == (
        settings.transport,
        (),
        "mqtt://u@h",
    )


def test_the_point_list_applies_overrides(cli):
    points = "points=[{name='speed_m_s', node_id='i=2001', address=400, scale=60}]"
    text = cli("config", "--points", "--set", points, "--set=line.name=3").out
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(text))}
    speed = [rows["speed_m_s"][key] for key in ("node_id", "address", "type", "scale", "unit")]
    assert speed == ["ns=2;i=2001", "400", "float32", "60.0", "m/s"]
    assert rows["gaps"]["topic"] == "linesim/3/gaps"


def test_a_missing_extra_names_its_install_command(cli, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['pymodbus'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    options = "--source", Path(__file__).parents[2] / "docs/paper.png", "--set=modbus.enabled=true"
    assert "pip install '.[modbus]'" in cli.read_input_error("run", *options)
