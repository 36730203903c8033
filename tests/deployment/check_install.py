"""Install linesim as a user would, and run a line that must archive defects from each install.

`make install-check` runs this. It makes two environments without the development tools, outside
the checkout and each with an empty cache:

- this interpreter with the versions in constraints.txt, for the wheel;
- Python 3.15 with no constraints, for the wheel and then a git URL.
"""

import http.client
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
LATEST_PYTHON = "python3.15"
ALLOWED_SOURCE_BUILDS = {"linesim", "hdrhistogram"}
TIMEOUT_S = 900  # for each step; the longest compiles the kernels


def run_command(*command, **options):
    return subprocess.check_output(command, text=True, timeout=TIMEOUT_S, **options)


def find_interpreter(name):
    try:
        return run_command(ROOT / "scripts/find-python", name).strip()
    except subprocess.CalledProcessError:
        sys.exit(f"install-check needs {name} on PATH; install it, or run .ci/run")


def build_wheel(output_directory):
    options = "--no-deps", "--no-build-isolation", "--wheel-dir", output_directory
    run_command(*PIP, "wheel", *options, ROOT)
    (wheel,) = output_directory.glob("*.whl")
    return wheel


def create_git_url(repository):
    """Commit the working tree without ignored files to a new repository, and return its pip URL."""
    run_command("git", "init", "--quiet", "--bare", repository)
    git = ["git", "--git-dir", repository, "--work-tree", ROOT, "-C", ROOT]
    author = ["-c", "user.name=check", "-c", "user.email=check@example.org"]
    run_command(*git, "add", "--all")
    run_command(*git, *author, "commit", "--no-gpg-sign", "--no-verify", "--message", "Check")
    return f"git+{repository.as_uri()}"


def install_package(venv, source, pip_options):
    """Install `source`, and check that its dependencies came as wheels.

    With --only-binary, pip would fall back to an older wheel where a user gets a source build.
    """
    report_path = venv / "report.json"
    options = "--no-compile", "--report", report_path, *pip_options
    run_command(*PIP, "--python", venv, "install", *options, source)
    source_builds = {
        package["metadata"]["name"]
        for package in json.loads(report_path.read_bytes())["install"]
        if not package["download_info"]["url"].endswith(".whl")
    }
    assert source_builds <= ALLOWED_SOURCE_BUILDS, f"built from source: {source_builds}"


def wait_for_first_record(process, output_path):
    deadline = time.monotonic() + TIMEOUT_S
    while "\n" not in (output := output_path.read_text()):
        assert process.poll() is None, f"linesim run exited with status {process.returncode}"
        assert time.monotonic() < deadline, f"linesim run printed nothing in {TIMEOUT_S} s"
        time.sleep(0.05)
    return json.loads(output.splitlines()[0])


def fetch_page(url):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("GET", "/")
        return connection.getresponse().read()


def run_line(linesim, directory):
    """Run 80 m of web in `directory`, and return the console's page and the run's summary."""
    long_buffer = "--set=transport.buffer_ms=60000"  # so that CPU contention causes no gap
    command = [linesim, "run", "--speed=16", "--duration=5s", long_buffer, "--json"]
    output_path = directory / "run.jsonl"
    with output_path.open("w") as output:
        process = subprocess.Popen(command, cwd=directory, stdout=output)
    try:
        page = fetch_page(wait_for_first_record(process, output_path)["console"])
        status = process.wait(TIMEOUT_S)
    finally:
        process.kill()
        process.wait(TIMEOUT_S)
    assert status == 0, f"linesim run exited with status {status}"
    return page, json.loads(output_path.read_text().splitlines()[-1])


def check_installed_cli(linesim, directory):
    """Use the packaged presets, migrations, console and templates. Return the defect count."""
    directory.mkdir()
    presets = run_command(linesim, "config", cwd=directory)
    assert all(path.stem in presets for path in ROOT.glob("configs/**/*.toml")), presets

    page, summary = run_line(linesim, directory)
    assert page == (ROOT / "linesim/console/static/index.html").read_bytes()
    assert summary["length_m"]["inspected"] == 80, summary
    assert summary["truth"]["recall"] > 0.9, summary
    with closing(sqlite3.connect(directory / "linesim.db", timeout=60)) as archive:
        (row_count,) = archive.execute("SELECT count(*) FROM defects").fetchone()
    assert row_count == summary["defects"] > 0, (row_count, summary)

    run_command(linesim, "report", "--out", "reel.html", cwd=directory)
    assert summary["run"] in (directory / "reel.html").read_text(encoding="utf-8")
    return row_count


def check_environment(directory, interpreter, sources, pip_options=()):
    """Check each of `sources`, a dict from name to requirement, in one new virtual environment."""
    venv = directory / "venv"
    os.environ["XDG_CACHE_HOME"] = str(directory / "cache")
    run_command(interpreter, "-m", "venv", "--without-pip", venv)
    version = run_command(interpreter, "--version").strip()
    for name, source in sources.items():
        install_package(venv, source, pip_options)
        row_count = check_installed_cli(venv / "bin/linesim", directory / f"from the {name}")
        run_command(*PIP, "--python", venv, "uninstall", "--yes", "linesim")
        print(f"{version}, {directory.name}, {name}: archived {row_count} defects.", flush=True)


def main():
    latest_interpreter = find_interpreter(LATEST_PYTHON)
    for variable in list(os.environ):
        if variable.startswith(("LINESIM_", "PYTHON", "NUMBA_", "PIP_CONSTRAINT")):
            del os.environ[variable]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        wheel, git_url = build_wheel(directory), create_git_url(directory / "linesim.git")
        sources = {"wheel": wheel, "git URL": git_url}
        check_environment(directory / "unpinned", latest_interpreter, sources)
        constraints = "--constraint", ROOT / "constraints.txt"
        check_environment(directory / "pinned", sys.executable, {"wheel": wheel}, constraints)


if __name__ == "__main__":
    main()
