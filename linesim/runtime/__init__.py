"""The infrastructure that all processes of a line share."""
