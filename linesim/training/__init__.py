"""Fitting and comparing models."""
