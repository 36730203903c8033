// The defect that this page planted last, and its detection.

import { buildUrl, sendRequest } from "./api.js";
import { effect, signal } from "./preact.js";
import { status } from "./stream.js";

const SEARCH_MARGIN_M = 2; // exceeds the length of any planted defect
const MIN_OVERLAP_RATIO = 0.05; // excludes a streak through the planted box, and a speck in it

/**
 * The response to the last `plant` command, with its `kind`. Its `defectId` is undefined until the
 * web has been inspected, and then the detected defect's id or null.
 */
export const planted = signal();

/** Return the intersection over union of two boxes of x, y, width and height. */
function computeOverlapRatio(a, b) {
  const [width, height] = [0, 1].map((axis) =>
    Math.max(0, Math.min(a[axis] + a[axis + 2], b[axis] + b[axis + 2]) - Math.max(a[axis], b[axis])),
  );
  return (width * height) / (a[2] * a[3] + b[2] * b[3] - width * height);
}

async function findDetection({ run, md_m, box_px }) {
  const query = { run, from_m: md_m, to_m: md_m + SEARCH_MARGIN_M, limit: 500 };
  const { defects } = await sendRequest(buildUrl("defects", query));
  const [best] = defects
    .map((defect) => ({ id: defect.id, ratio: computeOverlapRatio(defect.box_px, box_px) }))
    .sort((a, b) => b.ratio - a.ratio);
  return best?.ratio >= MIN_OVERLAP_RATIO ? best.id : null;
}

let isSearching = false;

effect(async () => {
  const [plant, record] = [planted.value, status.value];
  if (!plant || plant.defectId !== undefined || isSearching) return;
  const isCovered = record.run !== plant.run || record.inspected_m + record.gaps_m > plant.md_m + SEARCH_MARGIN_M;
  isSearching = true;
  const defectId = await findDetection(plant).catch(() => undefined); // the next status retries
  isSearching = false;
  if (planted.value === plant && (defectId || (defectId === null && isCovered))) planted.value = { ...plant, defectId };
});
