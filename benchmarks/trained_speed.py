"""A trained detector on one core, against the first three stages of ResNet-18 in PyTorch.

The detector's time covers everything from frames to defects with their crops. ResNet-18 has random
weights and gives only features. It runs as published, and also tuned for inference, with folded
batch normalization and channels-last memory. PyTorch is not a dependency; install it first.
"""

import argparse
import itertools
import os
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

from linesim.config.inspection import DetectorSettings
from linesim.detection.registry import create_detector
from linesim.domain.records import Exposure, Frame
from linesim.images.files import find_images, read_image

ROUND_COUNT = 7


def create_convolution(input_count, output_count, side, stride, is_tuned):
    layer = nn.Conv2d(input_count, output_count, side, stride, side // 2, bias=is_tuned)
    return layer if is_tuned else nn.Sequential(layer, nn.BatchNorm2d(output_count))


class ResidualBlock(nn.Module):
    def __init__(self, input_count, output_count, is_tuned):
        super().__init__()
        stride = output_count // input_count
        self.first = create_convolution(input_count, output_count, 3, stride, is_tuned)
        self.second = create_convolution(output_count, output_count, 3, 1, is_tuned)
        self.skip = nn.Identity()
        if stride > 1:
            self.skip = create_convolution(input_count, output_count, 1, stride, is_tuned)

    def forward(self, inputs):
        return self.second(self.first(inputs).relu_()).add_(self.skip(inputs)).relu_()


def measure_resnet(pixels, is_tuned):
    """Return megapixels a second, after one call that prepares the convolutions."""
    channels = itertools.pairwise((64, 64, 64, 128, 128, 256, 256))
    stem = create_convolution(3, 64, 7, 2, is_tuned), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    resnet = nn.Sequential(*stem, *(ResidualBlock(*pair, is_tuned) for pair in channels))
    layout = torch.channels_last if is_tuned else torch.contiguous_format
    resnet = resnet.to(memory_format=layout).eval()
    inputs = torch.from_numpy(np.stack([pixels] * 3)[None] / np.float32(255))
    inputs = inputs.to(memory_format=layout)
    with torch.inference_mode():
        resnet(inputs)
        start_s = time.perf_counter()
        resnet(inputs)
    return pixels.size / (time.perf_counter() - start_s) / 1e6


def measure_detector(settings, images):
    """Return megapixels a second, with each image as a separate piece."""
    detector, line, start_s = create_detector(settings), 0, time.perf_counter()
    for pixels in images:
        exposure = Exposure(first_line=line, bit_depth=8, pixel_mm=0.25, new_piece=True)
        detector.feed(Frame(exposure, pixels, lifetime_frames=2))
        line += len(pixels)
    detector.finish()
    return sum(pixels.size for pixels in images) / (time.perf_counter() - start_s) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path)
    parser.add_argument("images", type=Path, help="a directory of 8-bit images")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    images = [read_image(path) for path in find_images([arguments.images])]
    settings = DetectorSettings(model=arguments.detector)
    rounds = [
        (
            measure_detector(settings, images),
            measure_resnet(images[0], is_tuned=False),
            measure_resnet(images[0], is_tuned=True),
        )
        for _ in range(1 + ROUND_COUNT)
    ]
    rate, *peer_rates = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"Detector: {rate:.0f} Mpx/s")
    for name, peer_rate in zip(("as published", "tuned"), peer_rates, strict=True):
        print(f"ResNet-18 {name}: {peer_rate:.2f} Mpx/s, {rate / peer_rate:.0f}×")


if __name__ == "__main__":
    main()
