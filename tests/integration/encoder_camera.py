"""A camera whose web speeds up, stops, and restarts to slow down. A line on stdin ends each stop.

The arguments are `python` or `protocol`, and the line's settings. `protocol` uses only the wire
protocol, as a camera in another language would, and never reports a stop.
"""

import sys
import time

import msgpack
import numpy as np
import zmq

FRAME_LINES, WIDTH_PX, PIXEL_M = 250, 1024, 0.0005
SPEEDS_M_S = np.linspace(2, 8, 30), np.linspace(8, 1, 30)


def generate_frames():
    """Every tenth frame has a spot on its scan lines 230 to 241."""
    rng = np.random.default_rng(0)
    for speeds_m_s in SPEEDS_M_S:
        for index, speed_m_s in enumerate(speeds_m_s):
            frame = rng.normal(150, 4, (FRAME_LINES, WIDTH_PX)).astype(np.uint8)
            if index % 10 == 8:
                frame[230:242, 500:512] = 40
            time.sleep(FRAME_LINES * PIXEL_M / speed_m_s)
            yield frame
        sys.stdin.readline()


def speak_protocol(port):
    socket = zmq.Context().socket(zmq.ROUTER)
    socket.bind(f"tcp://127.0.0.1:{port}")
    identity, _ = socket.recv_multipart()
    header = {"protocol": 1, "run": "run1"}
    start_s = time.time()
    for sequence, frame in enumerate(generate_frames()):
        line_period_s = PIXEL_M / np.concatenate(SPEEDS_M_S)[sequence].item()
        exposure = {
            "first_line": sequence * FRAME_LINES,
            "bit_depth": 8,
            "pixel_mm": 1000 * PIXEL_M,
            "exposed_s": time.time() - (FRAME_LINES - 1) * line_period_s,
            "line_period_s": line_period_s,
        }
        fields = {"type": "frame", "camera": "camera1", "sequence": sequence, "exposure": exposure}
        fields |= {"lines": FRAME_LINES, "width_px": WIDTH_PX}
        socket.send_multipart([identity, msgpack.packb(header | fields), frame.tobytes()])
    end = {"type": "end", "end": [(sequence + 1) * FRAME_LINES, time.time() - start_s]}
    socket.send_multipart([identity, msgpack.packb(header | end)])
    while msgpack.unpackb(socket.recv_multipart()[1]).get("archived_run") != header["run"]:
        pass


if __name__ == "__main__":
    kind, *assignments = sys.argv[1:]
    if kind == "protocol":
        speak_protocol(dict(item.split("=", 1) for item in assignments)["transport.port"])
    else:
        from linesim.stages import load_settings, serve_camera

        serve_camera(generate_frames(), load_settings("paper", assignments))
