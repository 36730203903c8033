"""The simulated web: texture, defects, sensor and the ground truth that goes with them."""
