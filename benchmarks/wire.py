"""The time to encode and decode one message, as each link of the line does once."""

import timeit

import numpy as np
from tables import print_table

from linesim.domain.records import Batch, Box, Defect, Exposure, LineRange, Sample, Tag, View
from linesim.transport import wire

COLUMNS = ("Message", "Encode, µs", "Decode, µs", "Both, µs")
REPEAT_COUNT = 200
CALL_COUNT = 50


def create_batch(defect_count, side_px):
    crop = np.random.default_rng(0).integers(0, 256, (side_px, side_px), np.uint8)
    box = Box(4000, 1_000_000, side_px, side_px)
    defect = Defect(
        id="0123abcd-1000000-4000",
        box=box,
        area_px=side_px,
        web_left_px=48,
        sample=Sample(crop=crop, mask=crop > 128, bit_depth=8, pixel_mm=0.5),
        crop_box=box,
        exposed_s=1234.5,
        speed_m_s=40.0,
        vector=np.ones(128, np.float32),
        descriptor="contrast+geometry",
        tag=Tag("hole", 0.9, "0123456789ab"),
        tagged_s=1234.6,
    )
    return Batch(
        detector="0123abcd",
        number=1000,
        run="0123abcd",
        defects=(defect,) * defect_count,
        stretches=(LineRange(999_000, 1_000_100),),
        view=View(8192, 48, 8144),
        started_s=1000.0,
    )


def measure_us(function):
    return 1e6 * min(timeit.repeat(function, number=CALL_COUNT, repeat=REPEAT_COUNT)) / CALL_COUNT


def measure_row(title, message, item_count=1):
    data = wire.encode(message)
    encode_us = measure_us(lambda: wire.encode(message)) / item_count
    decode_us = measure_us(lambda: wire.decode(data, type(message))) / item_count
    return title, f"{encode_us:.1f}", f"{decode_us:.1f}", f"{encode_us + decode_us:.1f}"


def generate_rows(*_names):
    exposure = Exposure(first_line=10**6, bit_depth=8, pixel_mm=0.5, exposed_s=1234.5)
    header = wire.FrameHeader(
        run="0123abcd", camera="0123abcd", sequence=1, exposure=exposure, lines=128, width_px=8192
    )
    yield measure_row("A defect of 24 × 24 px, in a batch of 100", create_batch(100, 24), 100)
    data = wire.encode(create_batch(100, 24))
    relay_us = measure_us(lambda: wire.transform_batch(data, lambda batch: batch)) / 100
    yield "The same, through the descriptor or classifier", "", "", f"{relay_us:.1f}"
    yield measure_row("A batch with one such defect", create_batch(1, 24))
    yield measure_row("A batch with one defect of 500 × 500 px", create_batch(1, 500))
    yield measure_row("A frame's header", header)


if __name__ == "__main__":
    print_table(__doc__, COLUMNS, generate_rows)
