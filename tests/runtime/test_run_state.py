import shutil

import pytest

from linesim.runtime.run_state import RunState, RunStore
from tests.helpers.builders import load_paper_settings


@pytest.fixture
def run():
    return RunState.from_settings(load_paper_settings(line__duration_s=3))


@pytest.fixture
def store(tmp_path_factory):
    return RunStore(tmp_path_factory.mktemp("run"))  # short enough for a runtime directory


def test_a_saved_run_is_loaded_unchanged(store, run):
    assert store.load_run() is None
    store.save_run(run)
    assert store.load_run().model_dump() == run.model_dump()


def test_a_run_is_restored_only_if_its_file_was_deleted(store, run):
    store.save_run(run.model_copy(update={"stop_s": 1.0}))
    store.restore_run(run)
    assert store.load_run().stop_s == 1
    shutil.rmtree(store.directory)
    store.restore_run(run)
    assert store.load_run().stop_s == 3


def test_the_start_signal_is_absent_until_it_is_set(store):
    assert not store.has_start_signal()
    store.signal_start()
    assert store.has_start_signal()


def test_a_run_is_stopped_from_its_stop_time_on(run):
    assert [run.is_stopped_at(elapsed_s) for elapsed_s in (2.9, 3)] == [False, True]
    assert not run.model_copy(update={"stop_s": None}).is_stopped_at(1e9)


def test_only_an_unfinished_run_with_the_same_settings_and_clock_is_resumable(run):
    assert run.is_resumable(run.settings)
    assert not run.is_resumable(load_paper_settings(line__duration_s=4))
    for update in ({"finished": True}, {"clock_start_s": run.clock_start_s + 3600}):
        assert not run.model_copy(update=update).is_resumable(run.settings)


def test_a_supervised_run_is_resumable_after_a_step_of_the_wall_clock(run):
    stepped = run.model_copy(update={"clock_start_s": run.clock_start_s + 3600})
    assert stepped.is_resumable(run.settings, is_supervised=True)
