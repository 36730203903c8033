"""Frame sources, and the schedule on which their frames are sent."""
