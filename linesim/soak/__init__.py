"""Soak tests: measuring a run, checking it against thresholds, and searching for its capacity."""
