"""Standard-library helpers, one topic per module."""
