"""Reviewing the defects of `classifier.ignore_classes` in the console."""

import pytest
from playwright.sync_api import expect

from linesim.archive.database import Archive
from linesim.domain.records import Tag, View
from tests.helpers.builders import commit_coverage, create_defect, start_run


@pytest.fixture
def archive(tmp_path):
    """A run that ignores `ok`, which the console's own settings do not."""
    defects = create_defect(10, tag=Tag("hole")), create_defect(20, tag=Tag("ok"), score=0.625)
    with Archive(tmp_path / "linesim.db", create=True) as archive:
        start_run(archive, "a", classifier__ignore_classes=["ok"])
        commit_coverage(archive, "a", end_line=2000, defects=defects, view=View(2100, 50, 2050))
        yield archive


def list_ids(api, path, key, **query):
    return [item["id"] for item in api.get(path, params=query).json()[key]]


def test_ignored_defects_are_listed_but_not_mapped(api):
    assert list_ids(api, "defects", "defects") == ["d20", "d10"]
    assert list_ids(api, "defects", "defects", ignored=True) == ["d20"]
    assert list_ids(api, "defects", "defects", ignored=False) == ["d10"]
    assert list_ids(api, "map", "marks") == ["d10"]
    (record,) = api.post("labels", json={"ids": ["d10"], "label": "ok"}).json()
    assert (record["ignored"], api.get("map").json()["total"]) == (True, 0)


def test_the_page_shows_an_ignored_defect_until_it_is_relabeled(open_page):
    page = open_page()
    expect(page.locator("#newest .tile")).to_have_count(1)
    page.get_by_role("link", name="Browse").click()
    page.locator("#browse .tile", has_text="ignored").click()
    properties = page.locator("#properties")
    expect(properties).to_contain_text("Ignored")
    expect(properties).to_contain_text("Score0.625")
    page.get_by_label("Class name").fill("hole")
    page.keyboard.press("Enter")
    expect(page.locator("#browse .tile b")).to_have_text(["hole", "hole"])
    expect(page.locator("#browse .ignored")).to_have_count(0)
    expect(properties).not_to_contain_text("Ignored")
