"""The `linesim` command."""

import io
import os
import sys

from linesim.util import signals


def main() -> None:
    # By default each library starts one thread per core in each of the line's five processes.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(name, "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # write UTF-8 in any locale, as for files
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    from linesim.cli.app import run_app  # deferred until the thread limits are set

    try:
        run_app()
    finally:
        signals.ignore_handled_signals()


if __name__ == "__main__":
    main()
