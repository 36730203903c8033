"""Image files and masks."""
