"""HTML, CSV and JUnit XML reports, rendered from plain records."""
