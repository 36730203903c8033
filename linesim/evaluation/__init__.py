"""Metrics against ground truth: detection scores, retrieval, cross-validation and latency."""
