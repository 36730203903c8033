"""A streaming web-inspection line: camera, detector, descriptor, classifier and archive."""
