import os
import subprocess
import sys

import pytest
from filelock import FileLock

from linesim.classification.model import Model
from linesim.config.loading import load_settings
from linesim.datasets.simulated import _detect_examples, derive_training_settings
from linesim.errors import LineError
from linesim.inference.tagging import classify_defects, describe_defects
from linesim.simulator.paper_kinds import KINDS
from linesim.supervisor.first_start import prepare_model
from linesim.training import line_model
from linesim.training.fitting import describe_examples
from linesim.training.line_model import load_or_train_model
from linesim.util.progress import ignore_progress
from tests.helpers.builders import create_defect, load_paper_settings


def compute_paper_cache_path():
    return line_model._compute_cache_path(derive_training_settings(load_paper_settings()))


def test_cached_model_is_reused_for_any_seed_speed_and_width():
    model, progress_calls = load_or_train_model(load_paper_settings()), []
    cached_model = load_or_train_model(
        load_paper_settings(line__seed=3, line__speed_m_s=2, camera__width_px=999),
        lambda *arguments: progress_calls.append(arguments),
    )
    assert (set(model.classes), cached_model.version, progress_calls) == (
        {*KINDS, "streak"},
        model.version,
        [],
    )


def test_model_classifies_defects_outside_the_size_range_of_their_kind():
    settings = load_settings("storm", ["camera.width_px=2048"])
    (storm,) = settings.timeline
    storm = storm.model_copy(update={"at_s": 0, "per_m2": 30})
    storm_settings = settings.model_copy(update={"timeline": (storm,)})
    examples = _detect_examples(storm_settings, 50_000, "", None)
    model = load_or_train_model(load_paper_settings())
    predictions = model.predict(describe_examples(examples, model.describer))
    pairs = list(zip(examples, predictions, strict=True))
    assert sum(example.label == tag.label for example, tag in pairs) > 0.9 * len(pairs) > 500


def test_training_seed_is_outside_the_range_of_run_seeds():
    assert (
        derive_training_settings(load_paper_settings()).line.seed
        > load_paper_settings(line__seed=2**32 - 1).line.seed
    )


def test_image_source_gets_no_simulated_model():
    assert load_or_train_model(load_paper_settings(source__path="strips")) is None


def test_failing_defect_is_forwarded_with_its_error_and_does_not_affect_others():
    model, invalid_defect = (
        load_or_train_model(load_paper_settings()),
        create_defect(3, sample=None),
    )
    failed, succeeded = classify_defects(
        describe_defects([invalid_defect, create_defect(4)], model.describer), model
    )
    assert (failed.tag.label, failed.error[:26]) == ("unclassified", "descriptor: AttributeError")
    assert (succeeded.tag.model, succeeded.error) == (model.version, None)


def test_tagged_time_is_set_even_if_no_class_is_assigned():
    model = load_or_train_model(load_paper_settings())
    defects = [create_defect(3), *describe_defects([create_defect(4)], model.describer)]
    for optional_model in model, None:
        tagged = classify_defects(defects, optional_model, lambda: 7.0)
        assert [defect.tagged_s for defect in tagged] == [7, 7]


@pytest.fixture
def trained_model(monkeypatch, tmp_path):
    """The model that the stubbed training returns, with an empty cache in `tmp_path`."""
    model = load_or_train_model(load_paper_settings())
    monkeypatch.setattr(line_model, "simulate_examples", lambda *arguments: [])
    monkeypatch.setattr(line_model, "train", lambda *arguments: model)
    monkeypatch.setattr(line_model, "find_cache_directory", lambda: tmp_path)
    return model


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
@pytest.mark.parametrize("load_model", [load_or_train_model, prepare_model])
def test_truncated_cached_model_is_replaced(trained_model, tmp_path, load_model, kept_fraction):
    load_or_train_model(load_paper_settings())
    (path,) = tmp_path.glob("*.model")
    os.truncate(path, int(kept_fraction * path.stat().st_size))
    load_model(load_paper_settings(), ignore_progress)
    assert Model.load(path).version == trained_model.version


@pytest.mark.parametrize("suffix", [".model", ".lock"])
def test_unwritable_cache_file_only_logs_a_warning(trained_model, caplog, suffix):
    compute_paper_cache_path().with_suffix(suffix).mkdir()
    assert load_or_train_model(load_paper_settings()) is trained_model
    assert "continuing without" in caplog.text


def test_model_is_trained_without_a_cache_directory(trained_model, monkeypatch):
    monkeypatch.setattr(line_model, "find_cache_directory", lambda: None)
    prepare_model(load_paper_settings(), ignore_progress)
    assert load_or_train_model(load_paper_settings()) is trained_model


def test_waiting_for_the_cache_lock_times_out(trained_model, monkeypatch):
    monkeypatch.setattr(line_model, "LOCK_TIMEOUT_S", 0.1)
    path = compute_paper_cache_path().with_suffix(".lock")
    with FileLock(path), pytest.raises(LineError, match=f"timed out after 0.1 s .*{path.name}"):
        load_or_train_model(load_paper_settings())


def test_cache_key_covers_the_whole_package(monkeypatch, tmp_path):
    paths = set()
    for index, name in enumerate(["records.py", "evaluation/scoring.py", "a/b/moved.py"] * 2):
        (source := tmp_path / str(index) / name).parent.mkdir(parents=True)
        source.write_text(f"VALUE = {index}")
        monkeypatch.setattr(line_model, "_PACKAGE_DIRECTORY", tmp_path / str(index))
        paths.add(compute_paper_cache_path())
    assert len(paths) == 6


def test_model_cache_and_matplotlib_work_with_an_unusable_home(tmp_path):
    script = """
import linesim.evaluation.plots
from linesim.training.line_model import _compute_cache_path
from tests.helpers.builders import load_paper_settings
print(_compute_cache_path(load_paper_settings()).parent)
"""
    environment = {name: value for name, value in os.environ.items() if "XDG_" not in name}
    environment |= {"HOME": "/dev/null/missing", "TMPDIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == str(tmp_path / f"linesim-cache-{os.geteuid()}")
