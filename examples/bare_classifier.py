"""A classifier stage written from docs/protocol.md with only pyzmq and msgpack."""

import struct
import sys
from statistics import fmean

import msgpack
import zmq

CLASSES = ["hole", "light_spot", "dirt"]
FORMATS = {"uint8": "<B", "uint16": "<H", "bool": "<?", "float32": "<f"}


def unpack_array(array):
    return [value for (value,) in struct.iter_unpack(FORMATS[array["dtype"]], array["data"])]


def classify_sample(sample):
    pixels = list(zip(unpack_array(sample["crop"]), unpack_array(sample["mask"]), strict=True))
    foreground = [gray for gray, in_mask in pixels if in_mask]
    background = [gray for gray, in_mask in pixels if not in_mask]
    if max(foreground, default=0) >= 2 ** sample["bit_depth"] - 1:
        return "hole"
    is_brighter = foreground and background and fmean(foreground) > fmean(background)
    return "light_spot" if is_brighter else "dirt"


def main():
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 9600
    context = zmq.Context()
    source, archive = context.socket(zmq.PULL), context.socket(zmq.PUSH)
    source.bind(f"tcp://127.0.0.1:{port + 3}")
    archive.connect(f"tcp://127.0.0.1:{port + 4}")
    while True:
        batch = msgpack.unpackb(source.recv())
        batch["classes"] = CLASSES
        for defect in batch.get("defects") or []:
            defect["tag"] = {"label": classify_sample(defect["sample"]), "model": "bare_classifier"}
        archive.send(msgpack.packb(batch))


if __name__ == "__main__":
    main()
