"""Validated settings, and the presets, files and overrides that they are loaded from."""
