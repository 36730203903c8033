from datetime import UTC, datetime

import pytest

from linesim.archive import runs
from linesim.archive.database import Archive
from linesim.config.settings import Settings
from linesim.errors import InputError
from linesim.services.command_handler import open_command_transaction
from linesim.transport.wire import Command
from linesim.util.timing import read_clock


def test_speed_commands_cannot_use_up_the_reel_changes(tmp_path):
    def open_transaction(action):
        return open_command_transaction(archive, "a", Command(action, {}, read_clock() + 600))

    with Archive(tmp_path / "a.db", create=True) as archive:
        with archive.write() as connection:
            runs.start_run(connection, "a", Settings(), datetime.now(UTC), 0)
            connection.exec_driver_sql("UPDATE runs SET commands = 2000")
        with pytest.raises(InputError, match="no speed after 2,000"), open_transaction("speed"):
            pass
        with open_transaction("reel") as (_, run):
            assert run.command_count == 2000
