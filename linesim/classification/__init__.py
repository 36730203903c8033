"""Classifiers, and the model file format."""
