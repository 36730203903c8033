"""An external detector that finds nothing, and has the fault named by its first argument.

`leak` and `child_leak` allocate memory for each scan line, in this process or in a child.
`hang=FILE` blocks forever once FILE exists, and deletes it. Other arguments are settings.
"""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np

from linesim.stages import load_settings, serve_detector

LEAK_BYTES_PER_LINE = 4000
CHILD_SCRIPT = "import sys; blocks = [b'x' * int(line) for line in sys.stdin]"


def main():
    fault, _, trigger_path = sys.argv[1].partition("=")
    blocks = []
    child = subprocess.Popen([sys.executable, "-S", "-c", CHILD_SCRIPT], stdin=subprocess.PIPE)

    def detect_nothing(pixels):
        leak_bytes = LEAK_BYTES_PER_LINE * len(pixels)
        if fault == "leak":
            blocks.append(b"x" * leak_bytes)
        elif fault == "child_leak":
            child.stdin.write(b"%d\n" % leak_bytes)
            child.stdin.flush()
        elif Path(trigger_path).exists():
            Path(trigger_path).unlink()
            threading.Event().wait()
        return np.zeros(pixels.shape, bool)

    with child:
        serve_detector(detect_nothing, load_settings("paper", sys.argv[2:]))


if __name__ == "__main__":
    main()
