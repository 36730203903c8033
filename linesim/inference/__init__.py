"""Applying models to defects and image files, without sockets."""
