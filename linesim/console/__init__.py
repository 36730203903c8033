"""The operator's console: a REST API over the archive and the line, and its web page."""
