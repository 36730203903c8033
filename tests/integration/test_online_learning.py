"""Labeling, retraining, retagging and search on the archives of real runs."""

import signal
from pathlib import Path

import numpy as np
import pytest

from linesim import api
from linesim.archive.samples import load_sample


@pytest.fixture(scope="module")
def finished_run(line):
    run = line(line__speed_m_s=40, line__duration_s=1.5)
    run.wait_for_summary()
    return run


@pytest.fixture
def archive(finished_run, tmp_path):
    """A copy of the finished run's archive, as `linesim.db` in the working directory."""
    finished_run.query_archive(f"VACUUM INTO '{tmp_path / 'linesim.db'}'")
    with api.Archive(str(tmp_path / "linesim.db")) as archive:
        yield archive


def test_a_new_class_reaches_the_running_classifier_and_survives_a_restart(line, cli):
    run = line(defects__per_m2=20)

    def read_ids_of_class(class_name):
        rows = run.query_archive(f"SELECT id FROM defects WHERE class = '{class_name}'")
        return [defect_id for (defect_id,) in rows]

    labeled_ids = run.wait_until(lambda: len(ids := read_ids_of_class("scrap")) >= 10 and ids)
    for defect_id in labeled_ids:
        cli("label", defect_id, "tape", "--archive", run.archive)
    run.wait_until(lambda: read_ids_of_class("tape"))
    run.kill_and_wait_for_restart("classifier")
    initial_count = len(read_ids_of_class("tape"))
    run.wait_until(lambda: len(read_ids_of_class("tape")) > initial_count + 3)
    assert run.wait_for_summary(signal.SIGTERM)["length_m"]["gaps"] == 0
    exported = cli.read_records("export", "--archive", run.archive)
    (labeled,) = (record for record in exported if record["id"] == labeled_ids[0])
    assert (labeled["class"], labeled["label"]) == ("scrap", "tape")


@pytest.mark.parametrize(
    ("name", "cause"), [("unknown", "no class"), (" ", "printable"), ("a\nb", "printable")]
)
def test_an_invalid_label_is_rejected(archive, cli, name, cause):
    assert cause in cli.read_input_error("label", cli.read_records("export")[0]["id"], name)
    assert "no defect nothing" in cli.read_input_error("label", "nothing", "hole")


def test_exported_images_train_the_same_model_as_the_archive(archive, cli, tmp_path):
    for record in cli.read_records("export")[:2]:
        cli("label", record["id"], "../a/b")
    exported = cli.read_records("export", "--format", "images", "--out", "crops")
    assert all(
        Path(record["image"]).resolve().parent.parent == tmp_path / "crops" for record in exported
    )
    from_images, from_archive = (
        cli.read_records("train", dataset, "--out", "m")[0] for dataset in ("crops", "linesim.db")
    )
    assert from_images | {"version": 0} == from_archive | {"version": 0}
    assert (from_archive["pixel_mm"], from_archive["classes"]["../a/b"]) == (0.5, 2)
    assert "not empty" in cli.read_input_error("export", "--format", "images", "--out", "crops")


def test_stored_crops_can_be_retagged_and_search_never_mixes_descriptor_versions(archive, cli):
    defects = cli.read_records("export")
    query = defects[0]["id"]
    cli("label", query, defects[0]["class"])
    initial_hits = cli.read_records("search", query, "--descriptor", "histogram")
    cli("train", "linesim.db", "--out", "m", "--descriptor", "histogram", "--classifier", "knn-1")
    tags = {
        record["id"]: record["class"]
        for record in cli.read_records("classify", "--archive", "linesim.db", "--model", "m")
    }
    retagged = cli.read_records("export")
    assert {record["id"]: record["class"] for record in retagged} == tags
    assert retagged[0]["label"] == defects[0]["class"]
    assert retagged[0]["model"] != defects[0]["model"]

    expected = [(hit["id"], pytest.approx(hit["distance"])) for hit in initial_hits]
    assert expected
    assert [(hit["id"], hit["distance"]) for hit in cli.read_records("search", query)] == expected


def test_search_finds_defects_of_the_same_class(archive):
    search = api.ArchiveSearch(archive)
    with api.open_examples(archive.path) as examples, archive.read() as connection:
        labels = {example.name: example.label for example in examples}
        hits = {
            name: search.nearest(load_sample(connection, name), 2) for name in list(labels)[:40]
        }
    assert all(matches[0] == (name, 0) for name, matches in hits.items())
    is_same_class = [labels[matches[1].name] == labels[name] for name, matches in hits.items()]
    assert np.mean(is_same_class) > 0.7
