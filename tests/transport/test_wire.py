from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from linesim.domain.records import (
    Alarm,
    AlarmCause,
    Batch,
    Exposure,
    GapCause,
    LineRange,
    RunEnd,
    Tag,
)
from linesim.transport.wire import (
    Acknowledgement,
    Command,
    CommandResponse,
    CommitNotification,
    Credit,
    EndOfRun,
    FrameHeader,
    InvalidFieldError,
    MalformedError,
    Preview,
    Status,
    decode,
    encode,
    transform_batch,
)
from tests.helpers.builders import create_defect, create_sample

DEFECT = create_defect(9, vector=np.float32([1, 2]), tag=Tag("hole", 0.5, "m"))
BATCH = Batch(
    detector="a",
    number=3,
    run="r1",
    defects=(DEFECT,),
    stretches=(LineRange(0, 5, GapCause.FLOOD),),
    end=RunEnd(5, 0.1),
)
MESSAGES = [
    BATCH,
    FrameHeader(
        run="r1",
        camera="c",
        sequence=1,
        exposure=Exposure(first_line=0, bit_depth=8, pixel_mm=0.5),
        lines=4,
        width_px=8,
    ),
    EndOfRun(run="r1", end=RunEnd(5, 0.1)),
    Credit(detector="a", camera="c", released=2),
    Acknowledgement("a", 1),
    Command("speed", {"speed_m_s": 4.5, "kind": "hole"}, 12.5),
    CommandResponse(run="r1", at_s=1.5, refusal="größer"),
    Status(service="camera", busy_share=0.25),
    CommitNotification("r1"),
    Preview(run="r1", first_line=2**40, stride=2, view_px=300, pixels=np.eye(2, dtype=np.uint16)),
]
MESSAGE_TYPES = [type(message) for message in MESSAGES]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def iter_locations(tree):
    """Yield every (container, key) pair in an unpacked message, recursively."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from iter_locations(value)


def test_a_batch_round_trips():
    decoded = decode(encode(BATCH), Batch)
    assert (decoded.stretches, decoded.end) == (BATCH.stretches, BATCH.end)
    assert (decoded.defects[0].box, decoded.defects[0].tag) == (DEFECT.box, DEFECT.tag)
    np.testing.assert_array_equal(decoded.defects[0].sample.crop, DEFECT.sample.crop)
    assert encode(decoded) == encode(BATCH)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\xc1",
        encode(BATCH)[:-9],
        encode(Acknowledgement("a", 1)),
        encode(BATCH).replace(b"protocol\x01", b"protocol\x02"),
        encode(BATCH).replace(b"uint8", b"int64"),
        b"\x91" * 5000,
    ],
    ids=[
        "empty",
        "not msgpack",
        "truncated",
        "wrong type",
        "newer protocol",
        "wrong dtype",
        "nested",
    ],
)
def test_anything_but_the_expected_message_is_malformed(data):
    with pytest.raises(MalformedError):
        decode(data, Batch)


def is_rejected_or_round_trips(data):
    try:
        reencoded = encode(decode(data, *MESSAGE_TYPES))
    except MalformedError:
        return True
    return encode(decode(reencoded, *MESSAGE_TYPES)) == reencoded


@settings(max_examples=1000)
@given(st.sampled_from(MESSAGES), st.data(), VALUES)
def test_the_decoder_handles_any_corrupt_or_missing_field(message, data, value):
    tree = msgpack.unpackb(encode(message))
    container, key = data.draw(st.sampled_from(list(iter_locations(tree))))
    container[key] = value
    assert is_rejected_or_round_trips(msgpack.packb(tree))
    del container[key]
    assert is_rejected_or_round_trips(msgpack.packb(tree))


@settings(max_examples=1000)
@given(st.sampled_from(MESSAGES), st.data())
def test_the_decoder_handles_corrupt_bytes(message, data):
    corrupted = bytearray(encode(message))
    for _ in range(data.draw(st.integers(1, 4))):
        offset = data.draw(st.integers(0, len(corrupted)))
        corrupted[offset : offset + data.draw(st.integers(0, 9))] = data.draw(st.binary(max_size=9))
    assert is_rejected_or_round_trips(bytes(corrupted))


@settings(max_examples=300)
@given(st.binary() | VALUES.map(msgpack.packb))
def test_the_decoder_rejects_random_data(data):
    with pytest.raises(MalformedError):
        decode(data, *MESSAGE_TYPES)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("exposed_s", float("nan")),
        ("exposed_s", float("inf")),
        ("exposed_s", 1.8e12),
        ("tagged_s", 1.8e12),
        ("score", float("nan")),
        ("tag", {"label": "ho\0le"}),
        ("tag", {"label": "hole", "model": "\0"}),
        ("error", "\0"),
        ("id", "a" * 501),
        ("revision", 2**31),
        ("box", [2**31, 0, 1, 1]),
        ("vector", {"dtype": "float32"}),
        ("area_px", -1),
        ("box", [1, 2, 3]),
        ("vector", {"dtype": "uint8", "shape": [1], "data": b"1"}),
        ("vector", {"dtype": "float32", "shape": [1, 1], "data": b"1234"}),
        ("vector", {"dtype": "float32", "shape": [2], "data": b"1234"}),
    ],
)
def test_an_invalid_value_is_rejected_by_field_name(field, value):
    tree = msgpack.unpackb(encode(BATCH))
    tree["defects"][0][field] = value
    with pytest.raises(InvalidFieldError, match=field):
        decode(msgpack.packb(tree), Batch)


def test_a_sample_without_pixel_mm_is_rejected_by_field_name():
    tree = msgpack.unpackb(encode(BATCH))
    del tree["defects"][0]["sample"]["pixel_mm"]
    with pytest.raises(InvalidFieldError, match="pixel_mm"):
        decode(msgpack.packb(tree), Batch)


def test_messages_have_the_bytes_of_protocol_1():
    expected = (Path(__file__).with_name("protocol_1.hex")).read_text().split()
    assert [encode(message).hex() for message in MESSAGES] == expected


def test_alarms_are_optional_and_pass_through_a_later_stage():
    data = encode(BATCH)
    assert ("alarms" in msgpack.unpackb(data), decode(data, Batch).alarms) == (False, ())
    batch = Batch(detector="a", number=0, alarms=(Alarm(3, 9, AlarmCause.DEFOCUS),))
    _, data = transform_batch(encode(batch), lambda batch: batch)
    assert msgpack.unpackb(data)["alarms"] == [{"first_line": 3, "end_line": 9, "cause": "defocus"}]
    assert decode(data, Batch) == batch


@pytest.mark.parametrize("score", [None, 0.0, 12.5])
def test_a_score_is_optional_and_passes_through_a_later_stage(score):
    data = encode(replace(BATCH, defects=(replace(DEFECT, score=score),)))
    _, data = transform_batch(data, lambda batch: batch)
    assert ("score" in msgpack.unpackb(data)["defects"][0]) == (score is not None)
    assert decode(data, Batch).defects[0].score == score


def test_unknown_fields_and_convertible_types_are_accepted():
    tree = msgpack.unpackb(encode(BATCH)) | {"number": 3.0, "later": {"dtype": "field"}}
    tree["defects"][0] |= {"exposed_s": 7, "truncated": 1, "tag": {"label": "hole"}}
    decoded = decode(msgpack.packb(tree), Batch)
    assert (decoded.number, decoded.defects[0].exposed_s) == (3, 7)
    assert (decoded.defects[0].truncated, decoded.defects[0].tag) == (True, Tag("hole"))


def test_numpy_scalars_and_strided_arrays_are_encoded_by_value():
    defect = create_defect(9, vector=np.float32([1, 0, 2, 0])[::2], area_px=np.int64(4))
    (decoded,) = decode(encode(Batch(detector="a", number=0, defects=(defect,))), Batch).defects
    assert (decoded.vector.tolist(), decoded.area_px) == ([1, 2], 4)


def test_a_crop_that_png_cannot_store_is_rejected_by_field_name():
    defect = create_defect(9, sample=create_sample(np.ones((1, 1_000_001))))
    with pytest.raises(InvalidFieldError, match="crop"):
        decode(encode(Batch(detector="a", number=0, defects=(defect,))), Batch)


def test_a_transformed_batch_has_the_bytes_that_encode_returns():
    changed = replace(BATCH, classes=("hole",), defects=(replace(DEFECT, tagged_s=np.float64(2)),))
    received = encode(replace(BATCH, defects=(create_defect(9, error="descriptor"),)))
    assert transform_batch(received, lambda _: changed)[1] == encode(changed)
