"""The trained detector: `features` of each cell, a small `network`, and `regions` of its logits."""
