"""Defect detection in a stream of frames. `base` defines the interface that detectors implement."""
