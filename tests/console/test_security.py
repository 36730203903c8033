import http.client

import pytest

from linesim.config.secrets import CONSOLE_TOKEN
from linesim.errors import InputError
from linesim.runtime.listeners import load_console_token

pytestmark = pytest.mark.parametrize("archive_url", ["sqlite"], indirect=True)

TOKEN = "correct-horse-battery"
LABEL = {"ids": ["a-1"], "label": "tar"}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example:9400"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
    ids=str,
)
def test_cross_origin_request_is_rejected(api, headers):
    assert api.post("labels", json=LABEL, headers=headers).status_code == 403
    assert api.get("defects/a-1").json()["label"] is None


def test_same_origin_request_to_a_configured_host_name_is_accepted(serve):
    headers = {"Host": "Mill.example", "Origin": "https://Mill.example"}
    api = serve(console__names=["mill.example"])
    assert api.post("labels", json=LABEL, headers=headers).status_code == 200


def test_api_requires_the_token_or_its_cookie(serve, monkeypatch):
    monkeypatch.setenv(CONSOLE_TOKEN, TOKEN)
    api = serve()
    assert api.get("runs").status_code == 401
    assert api.post("session", headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert api.get(api.base_url.join("/healthz")).status_code == 200
    response = api.post("session", headers={"Authorization": f"Bearer {TOKEN}"})
    assert TOKEN not in response.headers["set-cookie"]
    assert api.get("runs").status_code == 200


@pytest.mark.parametrize("command", ["run", "console"])
def test_non_loopback_host_requires_a_token(cli, archive, command):
    assert CONSOLE_TOKEN in cli.read_input_error(command, "--set=console.host=0.0.0.0")


def test_token_file_is_created_once_with_private_permissions(monkeypatch, tmp_path, archive_url):
    monkeypatch.setenv(f"{CONSOLE_TOKEN}_FILE", str(path := tmp_path / "token"))
    assert load_console_token() == load_console_token() == path.read_text().strip()
    assert path.stat().st_mode & 0o077 == 0
    path.write_text("short\r\n", encoding="utf-8-sig")
    with pytest.raises(InputError, match="too weak"):
        load_console_token()


def test_oversized_body_is_rejected_before_it_is_sent(api):
    connection = http.client.HTTPConnection(api.base_url.host, api.base_url.port)
    connection.request("POST", "/api/search", headers={"Content-Length": str(10**9)})
    assert connection.getresponse().status == 413
    connection.close()
