"""Labeled examples from directories, archives and the simulator."""
