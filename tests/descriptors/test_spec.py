import pytest

from linesim.descriptors.registry import DESCRIPTORS
from linesim.descriptors.spec import parse_spec
from linesim.errors import InputError


def test_parameters_are_typed_and_omitted_ones_have_defaults():
    first, second = parse_spec(" multiscale-fourier: scales=6/14.5, wavelet=cgau1 + size")
    assert first.parameters == {"length": 16, "scales": (6, 14.5), "wavelet": "cgau1"}
    assert str(second) == "size"


def test_single_value_of_a_list_parameter_becomes_a_tuple():
    assert parse_spec("correlogram:distances=3")[0].parameters["distances"] == (3,)


@pytest.mark.parametrize("name", DESCRIPTORS)
def test_defaults_are_valid_and_round_trip_through_str(name):
    (part,) = parse_spec(name)
    assert parse_spec(str(part)) == [part]
    assert str(*parse_spec(str(part))) == str(part)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("contour-furier", "did you mean contour-fourier"),
        ("", "unknown descriptor ''"),
        ("size+", "unknown descriptor ''"),
        ("size:length=3", "no parameter 'length'; valid parameters: none"),
        ("correlogram:distances=1,3", "write a list as 1/2/3"),
        ("contour-fourier:length", "valid integer"),
        ("contour-fourier:length=15", "multiple of 2"),
        ("contour-fourier:length=100000", "less than or equal to 256"),
        ("correlogram:distances=1/0", "greater than or equal to 1"),
        ("histogram:levels=257", "less than or equal to 256"),
        ("multiscale-fourier:scales=nan", "scales=nan"),
        ("wavelet-fourier:wavelet=haar", "cgau1"),
        ("boundary-scale-fourier:shares=2", "less than or equal to 1"),
    ],
)
def test_invalid_spec_error_names_the_cause(spec, message):
    with pytest.raises(InputError, match=message):
        parse_spec(spec)
