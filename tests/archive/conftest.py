from datetime import UTC, datetime

import pytest

from linesim.archive import runs
from linesim.archive.database import Archive
from tests.helpers.builders import load_paper_settings


@pytest.fixture
def archive(archive_url):
    """An archive with one run, `r1`, that started at 100 s on the line's clock."""
    with Archive(archive_url, create=True) as archive:
        with archive.write() as connection:
            runs.start_run(
                connection, "r1", load_paper_settings(), datetime(2027, 1, 1, tzinfo=UTC), 100.0
            )
        yield archive
