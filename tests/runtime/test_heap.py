import os
import runpy
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from linesim.runtime import heap

ALLOCATION_SCRIPT = """
import psutil
from linesim.runtime.heap import HeapTrimmer

def print_rss_mb():
    print(psutil.Process().memory_info().rss / 1e6)

trimmer = HeapTrimmer()
for block_count in (16, 60):  # in blocks, because a live object may split the reserve
    print_rss_mb()
    len([bytearray(b"x") * 500_000 for _ in range(block_count)])
    print_rss_mb()
    trimmer.trim_if_grown()
print_rss_mb()
"""


def test_a_small_allocation_uses_the_reserve_and_a_large_one_is_trimmed():
    output = subprocess.check_output(
        [sys.executable, "-c", ALLOCATION_SCRIPT], env=os.environ | heap.MALLOC_ENVIRONMENT
    )
    initial, after_small, before_large, after_large, trimmed = map(float, output.split())
    assert [after_small, before_large, trimmed] == pytest.approx([initial] * 3, abs=2)
    assert after_large - initial > 15


@pytest.mark.parametrize("has_malloc_trim", [False, True])
@pytest.mark.parametrize("has_shared", [False, True])
def test_malloc_trim_is_called_only_where_it_exists(monkeypatch, has_malloc_trim, has_shared):
    calls = []
    libc = SimpleNamespace(**{"malloc_trim": calls.append} if has_malloc_trim else {})
    memory = SimpleNamespace(rss=0, **{"shared": 0} if has_shared else {})
    monkeypatch.setattr("ctypes.CDLL", lambda name: libc)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda process: memory)
    module = runpy.run_path(heap.__file__)
    module["trim_heap"]()
    trimmer = module["HeapTrimmer"]()
    memory.rss = 2**30
    trimmer.trim_if_grown()
    assert len(calls) == (3 if has_malloc_trim else 0)
