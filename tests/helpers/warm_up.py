"""Fills the cache with the kernels and models that most tests share. conftest.py runs it."""

import contextlib

from linesim.training.line_model import load_or_train_model
from tests.helpers.builders import load_paper_settings
from tests.helpers.lines import Line

if __name__ == "__main__":
    load_or_train_model(load_paper_settings())
    with contextlib.ExitStack() as stack:  # the services compile further signatures
        Line(stack, ["run"], line__duration_s=1).wait_for_summary()
