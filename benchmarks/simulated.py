"""Unpaced accuracy of the detector and the default model on simulated web, and detection limits."""

import argparse
import itertools

import cv2
import numpy as np

from linesim.acquisition.inspection import inspect_source, merge_revisions
from linesim.cli.output import print_table
from linesim.config.loading import load_settings, override_settings
from linesim.detection.matched_filter.detector import MatchedFilterDetector
from linesim.domain.records import Box
from linesim.evaluation.scoring import ReportedDefect, compute_score, match_boxes
from linesim.inference.tagging import classify_defects, describe_defects
from linesim.simulator.truth import GroundTruth
from linesim.simulator.web import SimulatedWeb
from linesim.training.line_model import load_or_train_model

SIGMAS = (0, 5, 7.5, 10, 14, 20, np.inf)
LENGTHS_PX = (0, 4, 16, 64, np.inf)
DIAMETERS_PX = (1, 2, 4, 8, 16, 32, 64, 128)
CONTRASTS = (0.02, 0.04, 0.06, 0.08, 0.12, 0.16, 0.24, 0.32, 0.48)
NO_DEFECTS = {"defects.per_m2": 0, "defects.streaks_per_km": 0, "defects.repeats_per_km": 0}


def evaluate_planted_defects(settings, km):
    line_count, model = round(km * 1e6 / settings.camera.pixel_mm), load_or_train_model(settings)
    defects = merge_revisions(inspect_source(SimulatedWeb(settings), settings, line_count).defects)
    reports = [
        ReportedDefect(defect.box, defect.tag.label)
        for defect in classify_defects(describe_defects(defects, model.describer), model)
    ]
    planted = GroundTruth(settings).list_defects(0, line_count)
    score = compute_score(planted, reports, range(line_count))
    sigmas = np.array([defect.contrast_sigma for defect in planted])
    print(
        f"{km:g} km, {score.planted} defects: {np.mean(sigmas < 10):.1%} not visible, "
        f"{np.mean((sigmas >= 10) & (sigmas < 20)):.1%} within twice the limit\n"
        f"recall {score.recall:.2%} ({score.recall_all:.2%} of all), "
        f"{score.false_alarms / km:.2f} false alarms per km, accuracy {score.accuracy:.2%}\n"
    )
    is_detected = np.isin(
        range(len(planted)),
        list(match_boxes([defect.box for defect in planted], [report.box for report in reports])),
    )
    lengths = np.array([max(defect.box[2:]) for defect in planted])
    rows = []
    for min_px, max_px in itertools.pairwise(LENGTHS_PX):
        rows.append({"size": f"{min_px + 1}–{max_px}".replace("–inf", " or more")})
        for low, high in itertools.pairwise(SIGMAS):
            cell = is_detected[
                (lengths > min_px) & (lengths <= max_px) & (sigmas >= low) & (sigmas < high)
            ]
            rows[-1][low] = f"{cell.mean():.0%} of {len(cell)}" if len(cell) else None
    titles = {
        low: (f"{low:g}–{high:g} σ".replace("–inf", "+"), "")
        for low, high in itertools.pairwise(SIGMAS)
    }
    print_table({"size": ("Length, px", "")} | titles, rows)


def render_discs(web, diameter, contrast):
    """Return a frame of clean web with 40 dark, blurred discs, and their boxes."""
    frame, rng = web.read_frame(0, 8192), np.random.default_rng(0)
    alpha = np.zeros((diameter + 8,) * 2, np.float32)
    alpha[np.hypot(*np.indices(alpha.shape) - (diameter + 7) / 2) <= diameter / 2] = 1
    gain, boxes = 1 - contrast * cv2.GaussianBlur(alpha, (0, 0), 0.6), []
    for row, column in itertools.product(range(8), range(5)):
        x, y = rng.integers(16, size=2) + np.array(
            [300 + 750 * column, 1000 + 800 * row + 160 * column]
        )
        boxes.append(Box(int(x), int(y), diameter, diameter))
        patch = frame.pixels[boxes[-1].expand(4).to_slices(frame.box)]
        patch[:] = patch * gain + 0.5
    return frame, boxes


def evaluate_discs(settings):
    web, rows = (
        SimulatedWeb(override_settings(settings, NO_DEFECTS | {"camera.width_px": 4096})),
        [],
    )
    for diameter in DIAMETERS_PX:
        rows.append({"size": diameter})
        for contrast in CONTRASTS:
            frame, planted = render_discs(web, diameter, contrast)
            defects = merge_revisions(MatchedFilterDetector(settings.detector).feed(frame).defects)
            rows[-1][contrast] = len(
                match_boxes(planted, [defect.box for defect in defects])
            ) / len(planted)
    print_table({"size": ("Diameter, px", "")} | {c: (f"{c:.0%}", ".0%") for c in CONTRASTS}, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["paper", "steel"])
    parser.add_argument("--km", type=float, default=20)
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    for preset in arguments.presets:
        settings = load_settings(preset, options={"line.seed": arguments.seed})
        print(f"\n{preset}")
        evaluate_planted_defects(settings, arguments.km)
        print()
        evaluate_discs(settings)


if __name__ == "__main__":
    main()
