import pytest

from linesim.config.loading import find_presets, load_settings, override_settings
from linesim.config.printing import format_toml
from linesim.config.units import DURATION_UNITS, SPEED_UNITS, parse_quantity
from linesim.errors import InputError


def write_file(path, text, **options):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, **options)
    return path


@pytest.mark.parametrize("preset", find_presets())
def test_every_preset_supports_40_m_s(preset):
    assert load_settings(preset, ["line.speed_m_s=40"]).line.speed_m_s == 40


def test_precedence_is_file_then_environment_then_assignments_then_options(tmp_path, monkeypatch):
    keys = "count", "frame_lines", "width_px", "max_line_rate_hz"
    path = write_file(tmp_path / "a.toml", "[camera]\ncount=2\nframe_lines=1\nwidth_px=300\n")
    for key in keys[1:]:
        monkeypatch.setenv(f"LINESIM_CAMERA_{key.upper()}", "400")
    assignments = [f"camera.{key}=500" for key in keys[2:]]
    camera = load_settings(path, assignments, {"camera.max_line_rate_hz": 1e6}).camera
    assert [getattr(camera, key) for key in keys] == [2, 400, 500, 1e6]


def test_extends_and_paths_are_relative_to_their_own_file(tmp_path):
    write_file(tmp_path / "base/b.toml", 'extends = "fabric"\nsource.path = "strips"')
    settings = load_settings(write_file(tmp_path / "a.toml", 'extends = "base/b.toml"'))
    assert settings.detector == load_settings("fabric").detector
    assert settings.source.path == tmp_path / "base/strips"


def test_a_file_with_a_bom_and_crlf_is_loaded(tmp_path):
    path = write_file(
        tmp_path / "é a.toml", "[line]\nseed = 7\n", encoding="utf-8-sig", newline="\r\n"
    )
    assert load_settings(path).line.seed == 7


def test_a_path_that_looks_like_a_number_stays_a_path():
    assert str(load_settings("paper", ["source.path=2024"]).source.path) == "2024"


def test_a_tilde_is_expanded_in_paths_from_every_source(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LINESIM_CLASSIFIER_MODEL", "~/m")
    write_file(tmp_path / "base.toml", 'archive.url = "~/a.db"')
    path = write_file(tmp_path / "own/a.toml", 'extends = "~/base.toml"')
    settings = load_settings(path, ["source.path=~/strips"])
    paths = settings.classifier.model, settings.source.path, settings.archive.url
    assert paths == (tmp_path / "m", tmp_path / "strips", str(tmp_path / "a.db"))


def test_a_utf_16_file_is_rejected_for_its_encoding(tmp_path):
    with pytest.raises(InputError, match="not text in UTF-8"):
        load_settings(write_file(tmp_path / "a.toml", "[line]", encoding="utf-16"))


def test_printed_settings_round_trip(tmp_path):
    changes = {
        "timeline": [{"event": "speed", "at_s": 2, "speed_m_s": 0}],
        "archive.url": str(tmp_path / "a.db"),
    }
    settings = override_settings(load_settings(), changes)
    assert load_settings(write_file(tmp_path / "a.toml", format_toml(settings))) == settings


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("camera.widht_px=1", "did you mean camera.width_px"),
        ("camera.width_px=-1", "camera.width_px = -1: it should be greater than or equal to 256"),
        ("line.speed_m_s=nan", "finite"),
        ("line.speed_m_s=101", "limit of 100 m/s"),
        ("line.width_m=5", "view of 4.096 m"),
        ("transport.frames=tcp", "'shared' or 'inline'"),
        ("timeline=[{at_s=1, speed=2}]", "timeline.0"),
        ("line.seed", "KEY=VALUE"),
    ],
)
def test_the_error_for_an_invalid_setting_names_the_cause(assignment, message):
    with pytest.raises(InputError, match=message):
        load_settings("paper", [assignment])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[line", "not TOML"),
        ('extends = "a.toml"', "extends itself"),
        ('extends = "b"', "settings b, which .*a.toml extends: No such file.*preset"),
        ('extends = ""', "a.toml extends ''; name one preset or file"),
        ('extends = ["paper", "storm"]', "name one preset or file"),
        ("[[rolls]]\ncircumference_m = 2", "rolls.0.name is missing"),
    ],
)
def test_the_error_for_an_invalid_file_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_settings(write_file(tmp_path / "a.toml", text))


def test_a_misspelled_environment_variable_is_rejected(monkeypatch):
    monkeypatch.setenv("LINESIM_LINE_SPEED", "3")
    with pytest.raises(InputError, match="did you mean LINESIM_LINE_S"):
        load_settings()


@pytest.mark.parametrize(
    ("text", "units"), [("1,5", SPEED_UNITS), ("-3", SPEED_UNITS), ("3 weeks", DURATION_UNITS)]
)
def test_an_invalid_quantity_is_rejected(text, units):
    with pytest.raises(InputError, match="cannot read"):
        parse_quantity(text, units)


@pytest.mark.parametrize("service", ["LINESIM", "LINESIM_CONSOLE", "LINESIM_METRICS"])
@pytest.mark.parametrize(
    ("protocol", "host"), [("tcp", "10.0.0.1"), ("udp", "10.0.0.1"), ("sctp", "[fd00::1]")]
)
def test_kubernetes_service_links_are_ignored(monkeypatch, service, protocol, host):
    expected = load_settings()
    url, port = f"{protocol}://{host}:9555", f"PORT_9555_{protocol.upper()}"
    links = {"SERVICE_HOST": host.strip("[]"), "SERVICE_PORT": "9555", "PORT": url, port: url}
    links |= {"SERVICE_PORT_HTTP_2": "9555", f"{port}_ADDR": host.strip("[]")}
    links |= {f"{port}_PORT": "9555", f"{port}_PROTO": protocol}
    for name, value in links.items():
        monkeypatch.setenv(f"{service}_{name}", value)
    assert load_settings() == expected


def test_a_port_variable_that_is_not_a_service_link_applies_or_is_reported(monkeypatch):
    monkeypatch.setenv("LINESIM_CONSOLE_PORT", "9555")
    assert load_settings().console.port == 9555
    monkeypatch.setenv("LINESIM_CONSOL_PORT", "9555")
    with pytest.raises(InputError, match="LINESIM_CONSOL_PORT; did you mean LINESIM_CONSOLE_PORT"):
        load_settings()
