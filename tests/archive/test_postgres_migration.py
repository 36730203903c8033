"""The rows that release 0.5.0 stored, in a PostgreSQL database of its schema revision."""

import json
from pathlib import Path
from unittest.mock import ANY

import pytest
from alembic import command, config
from sqlalchemy import MetaData, create_engine

from linesim.archive import schema
from linesim.archive.backends import PostgresBackend
from linesim.archive.database import Archive

RELEASE = Path(__file__).parents[1] / "released" / "0.5.0"


def copy_release_to(connection):
    alembic_config = config.Config(attributes={"connection": connection})
    migrations = Path(schema.__file__).with_name("migrations")
    alembic_config.set_main_option("script_location", str(migrations))
    command.upgrade(alembic_config, "4")
    engine = create_engine(f"sqlite:///file:{RELEASE / 'linesim.db'}?immutable=1&uri=true")
    with engine.connect() as source:
        metadata = MetaData()
        metadata.reflect(source, only=lambda name, _: name in schema.metadata.tables)
        for table in metadata.sorted_tables:
            if rows := source.execute(table.select()).mappings().all():
                connection.execute(schema.metadata.tables[table.name].insert(), rows)
    engine.dispose()


@pytest.mark.parametrize("archive_url", ["postgres"], indirect=True)
def test_the_migration_keeps_every_record_and_the_views_of_users(archive_url, cli):
    backend = PostgresBackend(archive_url)
    with backend.write(True) as connection:
        copy_release_to(connection)
        connection.exec_driver_sql("CREATE VIEW custom AS SELECT id FROM report_defects")
    backend.close()
    with Archive(archive_url, create=True) as archive, archive.read() as connection:
        custom_ids = connection.exec_driver_sql("SELECT id FROM custom").scalars().all()
        query = "SELECT reel, first_line, end_line FROM reels ORDER BY reel"
        reels = connection.exec_driver_sql(query).all()
    defects, alarms = (
        [json.loads(line) for line in (RELEASE / name).read_text().splitlines()]
        for name in ("export.jsonl", "alarms.jsonl")
    )
    identifiers = {"reel_id": None, "order_id": None, "recipe": None}
    added_fields = {"score": None, "ignored": False, **identifiers}
    ranges = dict.fromkeys(("reel_from_m", "reel_to_m"), ANY)
    added_fields |= {"reel_ranges": ANY, **ranges}
    assert cli.read_records("export") == [defect | added_fields for defect in defects]
    assert cli.read_records("export", "--alarms") == [
        alarm | identifiers | ranges | {"reel": 1 + (alarm["first_line"] >= 10_000)}
        for alarm in alarms
    ]
    assert reels == [(1, 0, 10_000), (2, 10_000, None)]
    assert sorted(custom_ids) == sorted(defect["id"] for defect in defects)
