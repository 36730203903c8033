"""The Python API, as a script would call it."""

import cv2
import numpy as np
import pytest

from linesim import api
from tests.classification.clusters import DESCRIBER, generate_clusters
from tests.helpers.builders import create_noisy_web

PIXELS = np.pad(np.tri(40, dtype=np.uint8), 8)


def test_model_path_may_be_a_string(tmp_path):
    model, path = api.Model.fit(DESCRIBER, *generate_clusters(5)), str(tmp_path / "my.model")
    model.save(path)
    assert api.Model.load(path).version == model.version


def test_archive_url_may_be_a_path(tmp_path):
    with api.Archive(tmp_path / "my.db", create=True) as archive:
        assert archive.path == tmp_path / "my.db"


def test_image_path_may_be_a_string(tmp_path):
    pixels, path = create_noisy_web(80, 80), str(tmp_path / "spot.png")
    pixels[30:45, 30:45] = 20
    cv2.imwrite(path, pixels)
    assert np.array_equal(api.read_image(path), pixels)
    assert api.Pictures().read(path).mask[37, 37]
    (record,) = api.Detection(path, api.load_settings()).records()
    assert record["id"].startswith("spot-")


@pytest.mark.parametrize(
    ("call_api", "expected_message"),
    [
        (lambda: api.sample_of(PIXELS, np.ones((3, 3), bool)), "mask must have the image's shape"),
        (lambda: api.sample_of(PIXELS, pixel_mm=-1), "pixel_mm must be .* got -1"),
        (lambda: api.train([]), "no examples"),
        (lambda: api.ExampleSearch([]), "no examples"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(call_api, expected_message):
    with pytest.raises(api.InputError, match=expected_message):
        call_api()
