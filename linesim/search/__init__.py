"""Similarity search over defects and examples."""
