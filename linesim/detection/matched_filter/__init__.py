"""The built-in detector: matched filters against a learned background.

`detector` splits the frames into contiguous sequences, in which `monitoring` finds the lanes of
web. `lanes` runs a `scan` on each of those:

1. `background` estimates the lane's gray level and noise.
2. `filter_bank` flags the 4×4 px cells in which a filter response exceeds its threshold. Its
   kernel applies the exact `filters` only to the tiles that fail the `screening`.
3. `regions` clusters these hits.
4. `cropping` converts each region to defects, using `thresholding` and `segmentation`.

An image that is too small for a background estimate goes to `image_segmentation` instead.
"""
