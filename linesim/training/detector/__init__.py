"""Fits the trained detector's network to a material. Only `network` needs JAX."""
