"""Run the benchmarks, write their tables into the performance page, and fail on a missed target."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from tables import MISSED_STATUS

BENCHMARK_DIRECTORY = Path(__file__).parent
PAGE_PATH = BENCHMARK_DIRECTORY.parent / "docs/performance.md"
TABLE_PATTERN = r"(?s)(?<=<!-- {} -->\n).*?(?=<!-- end -->)"


def run_benchmark(name):
    """Run benchmark `name`, echo its output, and return that and whether it missed a target."""
    with subprocess.Popen(
        [sys.executable, BENCHMARK_DIRECTORY / f"{name}.py"],
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as benchmark:
        lines = []
        for line in benchmark.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    if benchmark.returncode not in (0, MISSED_STATUS):
        sys.exit(f"{name}.py failed; its table was not updated")
    return "".join(lines), benchmark.returncode == MISSED_STATUS


def main():
    names = re.findall(r"<!-- (?!end)(\w+) -->", PAGE_PATH.read_text("utf-8"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=names, help=", ".join(names))
    selected = parser.parse_args().tables
    if unknown := set(selected) - set(names):
        parser.error(f"the page has no table {', '.join(unknown)}")
    failed_names = []
    for name in selected:
        table, has_missed = run_benchmark(name)
        failed_names += [name] * has_missed
        before, after = re.split(
            TABLE_PATTERN.format(name), PAGE_PATH.read_text("utf-8"), maxsplit=1
        )
        PAGE_PATH.write_text(before + table + after, "utf-8")
    if failed_names:
        sys.exit(f"targets were missed in these tables: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
