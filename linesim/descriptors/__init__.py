"""Descriptors: fixed-length feature vectors of a defect's appearance, one family per module."""
