"""Annotation formats. `linesim.images.annotated` combines their readers."""
