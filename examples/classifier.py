"""A custom classifier. Start `linesim run --set transport.outside=classifier`, then this script."""

import sys

from linesim.stages import load_settings, serve_classifier


def classify_defect(defect):
    """Return the class name and the confidence."""
    crop, mask = defect.sample.crop, defect.sample.mask
    full_scale = 2**defect.sample.bit_depth - 1
    if crop[mask].max() == full_scale:
        return "hole", 0.9
    return ("light_spot" if crop[mask].mean() > crop.mean() else "dirt"), 0.6


settings = load_settings("paper", ["transport.outside=classifier", *sys.argv[1:]])
serve_classifier(classify_defect, ["hole", "light_spot", "dirt"], settings)
