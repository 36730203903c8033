"""Frames, defects and their geometry."""
