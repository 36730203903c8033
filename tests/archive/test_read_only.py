"""Reading never migrates or writes."""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest

from linesim.archive import labels
from linesim.archive.database import Archive
from tests.helpers.builders import find_program

RELEASED = Path(__file__).parents[1] / "released"
LINESIM = sys.executable, "-m", "linesim"
PRINT_LABELS = """
import sys
from linesim.archive import labels
from linesim.archive.database import Archive
with Archive(sys.argv[1]) as archive:
    for _ in sys.stdin:
        with archive.read() as connection:
            names = labels.list_label_names(connection)
        print(names[-1], flush=True)
"""


def mount_read_only(path, *command):
    """Wrap `command` in a mount namespace where `path` is read-only, even for root."""
    script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    return [
        find_program("unshare"),
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        path,
        *command,
    ]


def read_files(directory):
    """Return the contents by name, except for -shm, in which even a reader records its snapshot."""
    return {p.name: p.name.endswith("-shm") or p.read_bytes() for p in directory.iterdir()}


def copy_release(version, directory):
    directory.mkdir()
    return Path(shutil.copy(RELEASED / version / "linesim.db", directory))


def add_label(archive, label):
    with archive.write() as connection:
        defect = connection.exec_driver_sql("SELECT min(id) FROM defects").scalar()
        labels.add_label(connection, defect, label)


def open_process(command):
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("read_only", ["directory", "file", "nothing"])
@pytest.mark.parametrize("suffixes", [[""], ["", "-wal"], ["", "-wal", "-shm"]], ids="".join)
def test_all_commits_are_read_and_no_file_changes(tmp_path, read_only, suffixes):
    source = copy_release("0.2.0", tmp_path / "source")
    path = tmp_path / "a b?#" / "linesim.db"
    path.parent.mkdir()
    with Archive(source) as archive:
        add_label(archive, "tar")
        if "-wal" not in suffixes:
            archive.close()
        for suffix in suffixes:
            shutil.copy(f"{source}{suffix}", path.parent)
    expected_files = read_files(path.parent)
    command = [sys.executable, "-c", PRINT_LABELS, path]
    if read_only != "nothing":
        command = mount_read_only(path if read_only == "file" else path.parent, *command)
    assert subprocess.check_output(command, input="\n\n", text=True) == "tar\ntar\n"
    assert read_files(path.parent) == expected_files


def test_a_reader_without_write_permission_sees_later_commits(tmp_path):
    path = copy_release("0.2.0", tmp_path / "data")

    def read_last_label():
        print(file=reader.stdin, flush=True)
        return reader.stdout.readline().strip()

    command = mount_read_only(path.parent, sys.executable, "-c", PRINT_LABELS, path)
    with open_process(command) as reader:
        for label in ("after closing", "after closing again"):
            with Archive(path) as archive:
                add_label(archive, label)
            assert read_last_label() == label
        with Archive(path) as archive:
            for label in ("while open", "while still open"):
                add_label(archive, label)
                assert read_last_label() == label


def test_an_old_revision_is_read_without_migrating_it(tmp_path, cli, monkeypatch):
    path = copy_release("0.1.0", tmp_path / "data")
    expected_files = read_files(path.parent)
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    expected = (RELEASED / "0.1.0" / "export.jsonl").read_text().splitlines()
    assert len(cli.read_records("export", "--archive", path)) == len(expected)
    cli("report", "--archive", path)
    assert (read_files(path.parent), read_files(temporary_directory)) == (expected_files, {})


def test_a_reader_of_an_old_revision_sees_commits_after_its_migration(tmp_path):
    path = copy_release("0.1.0", tmp_path / "data")
    with Archive(path) as reader, Archive(path) as writer:
        add_label(writer, "tar")
        with reader.read() as connection:
            assert "tar" in labels.list_label_names(connection)


def test_export_works_and_label_is_rejected_in_a_read_only_directory(tmp_path):
    path = copy_release("0.1.0", tmp_path / "data")
    command = mount_read_only(path.parent, *LINESIM)
    output = subprocess.check_output([*command, "export", "--json", "--archive", path])
    defect = json.loads(output.splitlines()[0])["id"]
    result = subprocess.run(
        [*command, "label", defect, "tar", "--archive", path], capture_output=True, text=True
    )
    (message,) = result.stderr.splitlines()
    assert (result.returncode, "its directory is read-only" in message) == (2, True)


def test_console_reads_a_read_only_archive_and_rejects_labels(tmp_path):
    path = copy_release("0.2.0", tmp_path / "data")
    defect = json.loads((RELEASED / "0.2.0" / "export.jsonl").read_text().splitlines()[0])["id"]
    command = mount_read_only(path.parent, *LINESIM, "console", "--json", "--archive", path)
    with open_process(command) as console, contextlib.ExitStack() as stack:
        stack.callback(console.terminate)
        url = json.loads(console.stdout.readline())["console"]
        client = stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))
        response = client.post("/api/labels", json={"ids": [defect], "label": "tar"})
        assert (response.status_code, "read-only" in response.json()["detail"]) == (400, True)
        assert client.get(f"/api/defects/{defect}").json()["id"] == defect
