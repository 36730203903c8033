from dataclasses import replace

import numpy as np
import pytest

from linesim.descriptors.describer import Describer
from linesim.domain.records import Sample
from linesim.errors import InputError
from tests.descriptors.shapes import create_blob_mask
from tests.helpers.builders import create_sample


def test_blocks_hold_the_columns_of_each_descriptor():
    describer, samples = (
        Describer("contour-fourier:length=8+size"),
        [create_sample(create_blob_mask(0))] * 2,
    )
    vectors = describer.describe(iter(samples))
    assert (vectors.shape, vectors.dtype) == ((2, 9), np.float32)
    assert np.array_equal(
        vectors[:, describer.blocks[1].columns], Describer("size").describe(samples)
    )
    assert describer.describe([]).shape == (0, 9)


def test_version_depends_on_parameters_but_not_on_spec_formatting():
    assert Describer("histogram").version == Describer("histogram: levels=32").version
    default = Describer("histogram")
    others = [
        Describer("histogram:levels=8"),
        replace(default, tight=True),
        replace(default, pixel_mm=0.25),
    ]
    assert len({describer.version for describer in [default, *others]}) == 4
    for describer in [default, *others]:
        assert Describer.from_version(describer.version) == describer


def test_tight_cropping_ignores_padding():
    samples = [create_sample(np.pad(create_blob_mask(0), padding)) for padding in (0, 40)]
    assert np.array_equal(*Describer("histogram", tight=True).describe(samples))
    assert not np.array_equal(*Describer("histogram").describe(samples))


def test_fixed_pixel_pitch_makes_vectors_independent_of_resolution():
    coarse = create_sample(create_blob_mask(0))
    fine = replace(create_sample(np.kron(coarse.mask, np.ones((2, 2)))), pixel_mm=0.25)
    assert np.array_equal(*Describer("multiscale-fourier", pixel_mm=0.5).describe([coarse, fine]))
    assert not np.allclose(*Describer("multiscale-fourier").describe([coarse, fine]))


def test_reads_mask_for_shape_descriptors_and_tight_cropping():
    assert not Describer("histogram+haralick").reads_mask
    assert Describer("histogram+simple-shape").reads_mask
    assert Describer("histogram", tight=True).reads_mask


def test_metric_is_defined_unless_a_descriptor_supports_only_ranking():
    assert Describer("correlogram").metric == "cityblock"
    assert Describer("correlogram+size").metric == "seuclidean"
    with pytest.raises(InputError, match="css supports only ranking"):
        _ = Describer("size+css").metric


@pytest.mark.parametrize("true_value", [np.uint8(255), np.int64(1), np.float32(1)])
def test_numeric_mask_is_equivalent_to_boolean_mask(true_value):
    mask = np.pad(np.tri(10, 8, dtype=bool), 12)
    crop = np.where(mask, 40, 100).astype(np.uint8)
    samples = [
        Sample(crop=crop, mask=m, bit_depth=8, pixel_mm=1) for m in (mask, mask * true_value)
    ]
    expected, vector = Describer("size+contrast", tight=True).describe(samples)
    assert np.exp(vector[:3]) == pytest.approx([52, 10, 8])
    assert np.array_equal(vector, expected)
