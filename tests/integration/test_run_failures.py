"""A run that cannot archive its web ends with status 1 and the cause; other runs recover."""

import contextlib
import json
import resource
import shutil
import signal
import subprocess
import sys
import time

import httpx
import msgpack
import psutil
import pytest
import zmq

from linesim.domain.records import Batch
from linesim.transport import wire
from tests.helpers.builders import create_defect, find_free_port, find_program
from tests.helpers.lines import select_complete_defects, wait_until

FAULTY_CLASSIFIER = """
import sys, msgpack, zmq
port, context = int(sys.argv[1]), zmq.Context()
source, archive = context.socket(zmq.PULL), context.socket(zmq.PUSH)
source.bind(f"tcp://127.0.0.1:{port + 3}")
archive.connect(f"tcp://127.0.0.1:{port + 4}")
while True:
    batch = msgpack.unpackb(source.recv())
    for defect in batch["defects"]:
        defect["exposed_s"] *= 1000
    if sys.argv[2] == "milliseconds" or not batch["defects"]:
        archive.send(msgpack.packb(batch))
"""


def fill_disk(run):
    """Make every write to the archive fail, in the archive service and in the supervisor."""
    for pid in (run.services["archive"]["pid"], run.process.pid):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (8192, resource.RLIM_INFINITY))
    wait_until(lambda: run.read_metric("archive", "archive_writable") == 0)


def wait_for_web_travel(run, length_m):
    target_m = run.read_metric("camera", "position_meters") + length_m
    wait_until(lambda: run.read_metric("camera", "position_meters") > target_m)
    return target_m


def read_last_error(capfd):
    return capfd.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("fault", "duration_s", "cause"),
    [
        ("drop", 1, "the classifier makes no progress"),
        ("milliseconds", 600, "`$.defects[0].exposed_s`"),
    ],
)
def test_an_undeliverable_batch_ends_the_run(line, capfd, fault, duration_s, cause):
    run = line(
        transport__outside="classifier",
        transport__port=(port := find_free_port()),
        supervisor__stall_s=8,
        line__duration_s=duration_s,
    )
    run.start_program(sys.executable, "-c", FAULTY_CLASSIFIER, str(port), fault)
    summary = run.wait_for_summary(status=1)
    error = read_last_error(capfd)
    assert "nothing was archived in 8 s (supervisor.stall_s)" in error
    assert cause in error
    assert summary["gaps_m"]["lost"] > 4
    assert run.read_gap_causes()[-1] == "lost"


def test_an_external_stage_that_never_joins_ends_the_run(line, capfd):
    run = line(
        transport__outside="classifier", transport__port=find_free_port(), supervisor__start_s=20
    )
    assert run.process.wait(120) == 1
    assert read_last_error(capfd).endswith("(supervisor.start_s): the classifier makes no progress")


def test_a_stopped_web_and_a_planned_pause_are_not_stalls(line):
    pause = "{event = 'pause', service = 'classifier', at_s = 0.2, for_s = 7}"
    stop = "{event = 'speed', at_s = 1, speed_m_s = 0}"
    run = line(timeline=f"[{pause}, {stop}]", supervisor__stall_s=5, line__duration_s=15)
    assert run.wait_for_summary()["length_m"] == {"produced": 5, "inspected": 5, "gaps": 0}


def test_a_web_that_stops_during_a_gap_is_not_a_stall(line):
    drop = "{event = 'drop_frames', at_s = 0.1, for_s = 2}"
    stop = "{event = 'speed', at_s = 2, speed_m_s = 0}"
    run = line(
        timeline=f"[{drop}, {stop}]", line__speed_m_s=20, supervisor__stall_s=5, line__duration_s=12
    )
    assert run.wait_for_summary()["length_m"]["produced"] == 40


def test_a_permanently_full_disk_ends_the_run(line, capfd):
    run = line(supervisor__stall_s=6)
    run.wait_for_more_defects()
    fill_disk(run)
    summary = run.wait_for_summary(status=1)
    assert "cannot write to" in read_last_error(capfd)
    assert summary["gaps_m"]["lost"] > 20


def test_the_summary_counts_all_web_when_the_disk_is_full_and_the_run_is_aborted(line):
    run = line()
    run.wait_for_more_defects()
    fill_disk(run)
    position_m = wait_for_web_travel(run, 8)
    run.process.terminate()
    time.sleep(1)  # two signals prefix 0.2 s count as one
    summary = run.wait_for_summary(signal.SIGTERM, status=1)
    length = summary["length_m"]
    assert length["produced"] >= position_m
    assert length["inspected"] + summary["gaps_m"]["lost"] == pytest.approx(length["produced"])


@pytest.mark.parametrize("action", ["delete", "move", "delete and restart"])
def test_removing_the_archive_ends_the_run_without_a_summary(line, capfd, action):
    run = line()
    run.wait_for_more_defects()
    if action == "move":
        run.archive.rename(run.archive.with_name("moved.db"))
    else:
        run.archive.unlink()
    if action == "delete and restart":
        with contextlib.suppress(ProcessLookupError):
            run.send_signal("archive", signal.SIGKILL)
    assert run.process.wait(60) == 1
    assert b'"summary"' not in run.process.stdout.read()
    assert "deleted or moved" in read_last_error(capfd)
    assert run.is_cleaned_up()


def test_an_invalid_message_from_a_built_in_stage_ends_the_run(line, capfd):
    run = line()
    run.wait_for_more_defects()
    fields = msgpack.unpackb(
        wire.encode(Batch(detector="a", number=0, defects=(create_defect(9),)))
    )
    fields["defects"][0]["area_px"] = -1
    (directory,) = run.parent.iterdir()
    with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
        socket.connect(f"ipc://{directory}/archive.sock")
        socket.send(msgpack.packb(fields))
        run.wait_for_summary(status=1)
    error = read_last_error(capfd)
    assert "the classifier sent the archive an invalid batch" in error
    assert "area_px" in error


def test_a_run_resumes_after_postgres_is_restored_from_a_backup(
    line, postgres, get_expected_defects, tmp_path
):
    run = line(archive=(url := postgres.create_database()), console__enabled="true")
    run.wait_for_more_defects()
    backup = tmp_path / "backup.sql"
    subprocess.run([find_program("pg_dump"), "--clean", "--file", backup, url], check=True)
    httpx.post(f"{run.console}/api/line/reel", json={}, trust_env=False).raise_for_status()
    run.wait_for_more_defects(30)
    psql_options = "-q1v", "ON_ERROR_STOP=1", "-o", "/dev/null"
    restore = [find_program("psql"), *psql_options, "-f", backup, url]
    wait_until(lambda: subprocess.call(restore) == 0)  # it may deadlock with a commit
    run.wait_for_more_defects(30)
    wait_until(lambda: run.query_archive("SELECT commands FROM runs") == [(1,)])
    summary = run.wait_for_summary(signal.SIGTERM)
    assert run.read_gap_causes() == [None, "lost", None]
    ((first_line, end_line),) = run.query_archive(
        "SELECT first_line, end_line FROM stretches WHERE gap_cause = 'lost'"
    )

    def select_outside_gap(defects):
        return [defect[:5] for defect in defects if not first_line <= defect[0] < end_line]

    archived = select_complete_defects(run.read_defects(), summary)
    assert select_outside_gap(archived) == select_outside_gap(get_expected_defects(summary))
    tallies = run.query_archive("SELECT tally FROM scores")
    assert summary["truth"]["planted"] == sum(tally["planted"] for (tally,) in tallies)


def test_a_killed_camera_restarts_when_shared_memory_holds_only_one_ring(line):
    run = line(command=None, camera__width_px=8192, camera__frame_lines=256, line__speed_m_s=2)
    mount = f'mount -t tmpfs -o size=64m tmpfs {run.parent} && exec "$@"'
    unshare = [find_program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    run.process = run.start_command("run", prefix=unshare)
    run.wait_for_more_defects()
    run.kill_and_wait_for_restart("camera")
    run.wait_for_more_defects()
    run.wait_for_summary(signal.SIGTERM)
    assert run.read_gap_causes() == [None, "lost", None]


def test_a_soak_finishes_and_restarts_services_after_its_runtime_directory_is_deleted(
    line, tmp_path
):
    run = line(["soak", "--out", tmp_path], line__duration_s=600)
    run.wait_for_more_defects()
    (directory,) = run.parent.iterdir()
    names = {path.name for path in directory.glob("*.sock")} | {"run.json"}
    shutil.rmtree(directory, ignore_errors=True)
    wait_until(lambda: names <= {path.name for path in directory.glob("*")})
    run.wait_for_more_defects()
    assert run.query_archive("SELECT DISTINCT gap_cause FROM stretches") == [(None,)]
    for stage in ("descriptor", "detector"):
        run.kill_and_wait_for_restart(stage)
        run.wait_for_more_defects(10)
    summary = run.wait_for_summary(signal.SIGTERM, status=4)
    assert run.read_gap_causes() == [None, "lost", None]
    assert json.loads((tmp_path / "report.json").read_text())["run"] == summary["run"]


def test_a_run_ends_normally_when_its_runtime_directory_is_deleted(line):
    run = line(line__duration_s=4)
    run.wait_for_more_defects()
    (directory,) = run.parent.iterdir()
    shutil.rmtree(directory, ignore_errors=True)
    assert run.wait_for_summary()["length_m"] == {"produced": 20, "inspected": 20, "gaps": 0}


def test_a_new_run_closes_an_abandoned_run_and_leaves_a_live_one_open(line):
    live = line()
    killed = line(archive=live.archive)
    wait_until(lambda: len(live.query_archive("SELECT DISTINCT run FROM defects")) == 2)
    supervisor = psutil.Process(killed.process.pid)
    processes = [supervisor, *supervisor.children()]
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            process.send_signal(signal_number)
    line(archive=live.archive, line__duration_s=0.2).wait_for_summary()
    committed_line = "SELECT max(end_line) FROM stretches WHERE run = runs.id"
    ends = live.query_archive(f"SELECT end_line = ({committed_line}) FROM runs ORDER BY started")
    assert ends == [(None,), (1,), (1,)]
    live.wait_for_summary(signal.SIGTERM)


def test_an_unsupervised_camera_fails_when_no_detector_joins(line, capfd):
    run = line(["serve", "camera"], supervisor__start_s=2)
    assert run.process.wait(60) == 1
    assert "supervisor.start_s" in read_last_error(capfd)


def test_an_unsupervised_camera_fails_when_its_run_is_not_archived(line, capfd):
    run = line(command=None, supervisor__stall_s=2)
    stages = "archive", "classifier", "descriptor", "detector", "camera"
    archive, *_, camera = [run.start_command("serve", stage) for stage in stages]
    run.wait_for_more_defects()
    archive.kill()
    camera.terminate()
    assert camera.wait(60) == 1
    assert "supervisor.stall_s" in capfd.readouterr().err
