"""Slot vectors from release 0.5.0 stay separate from the current default's vectors.

tests/released/test_stored_files.py checks the same files' vectors and predictions.
"""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

from linesim import api
from linesim.archive.samples import load_sample

RELEASE_DIRECTORY = Path(__file__).parents[1] / "released" / "0.5.0-curvature-points"


def test_stored_model_keeps_its_slots():
    describer = api.Model.load(RELEASE_DIRECTORY / "small.model").describer
    assert describer.version == "curvature-points:sectors=8,slots=4 tight 0.5mm"


@pytest.mark.parametrize(("spec", "length"), [(None, 128), ("curvature-points", 36)])
def test_search_uses_stored_vectors_only_for_their_own_spec(tmp_path, spec, length):
    path = shutil.copy(RELEASE_DIRECTORY / "linesim.db", tmp_path)
    with contextlib.closing(sqlite3.connect(path)) as connection:
        defect_ids = [row[0] for row in connection.execute("SELECT defect FROM samples")]
    with contextlib.closing(api.Archive(path, create=True)) as archive:
        with archive.read() as connection:
            samples = [load_sample(connection, defect_id) for defect_id in defect_ids]
        search = api.ArchiveSearch(archive, spec)
        distances = dict(search.nearest(samples[0], top=len(samples)))
    vectors = search.describer.describe(samples)
    assert vectors.shape[1] == length
    expected = np.linalg.norm(vectors - vectors[0], axis=1)
    assert [distances[defect_id] for defect_id in defect_ids] == pytest.approx(expected, abs=1e-3)
