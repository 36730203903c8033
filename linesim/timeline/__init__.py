"""The web's position and the planned faults over time."""
