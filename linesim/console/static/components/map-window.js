// The map's window: `{ along: [from, to], across: [from, to] }`, in run meters and in millimeters from the left edge.
// The address holds it under the names of the API's filters, so the defects of a window are those of its address.

const MIN_SPANS = { along: 0.05, across: 10 };

/** The changes to the address that reset the window. Apply them when the run or the reel changes. */
export const NO_WINDOW = Object.fromEntries(
  ["from_m", "to_m", "from_reel_m", "to_reel_m", "from_cd_mm", "to_cd_mm", "cursors"].map((key) => [key, null]),
);

/** Return the keys of a range along the web: meters into `reel`, or run meters if there is none. */
export const getAlongKeys = (reel) => (reel ? ["from_reel_m", "to_reel_m"] : ["from_m", "to_m"]);
export const ACROSS_KEYS = ["from_cd_mm", "to_cd_mm"];

export const pickKeys = (record, keys) => Object.fromEntries(keys.map((key) => [key, record[key]]));
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const interpolate = ([from, to], fraction) => from + (to - from) * fraction;
export const normalize = ([from, to], value) => (value - from) / (to - from);

/** Return the whole reel or run of `map`, a response of /api/map, and at least `minLengthM` of web. */
export function getLimits({ bounds_m: [fromM, toM], width_mm }, minLengthM = 0) {
  return { along: [fromM, Math.max(toM, fromM + Math.max(minLengthM, MIN_SPANS.along))], across: [0, width_mm] };
}

/** Return the window that `parameters` name. What they omit is that of `limits`. */
export function decodeWindow(parameters, limits) {
  const decodeRange = (axis, keys) => {
    const [from, to] = keys.map((key, end) =>
      parameters[key] ? limits[axis][0] + +parameters[key] : limits[axis][end],
    );
    return to > from ? [from, to] : [from, from + MIN_SPANS[axis]];
  };
  return { along: decodeRange("along", getAlongKeys(parameters.reel)), across: decodeRange("across", ACROSS_KEYS) };
}

/** Return the parameters of `window`, rounded to a fraction of a pixel. An axis that spans `limits` has none. */
export function encodeWindow(window, limits, reel, { omitsFullLength = true } = {}) {
  const encodeRange = (axis, keys, omitsFullRange) => {
    const [[from, to], [low, high]] = [window[axis], limits[axis]];
    const decimals = clamp(Math.ceil(3 - Math.log10(to - from)), 0, 4);
    const isOmitted = omitsFullRange && from <= low && to >= high;
    return keys.map((key, end) => [key, isOmitted ? null : +(window[axis][end] - low).toFixed(decimals)]);
  };
  return Object.fromEntries([
    ...encodeRange("along", getAlongKeys(reel), omitsFullLength),
    ...encodeRange("across", ACROSS_KEYS, true),
  ]);
}

/**
 * Return `window` zoomed and panned within `limits`.
 *
 * `motions` has `{ scale, from, to }` for each axis that changes: the span is multiplied by `scale`, and the web
 * at the fraction `from` of the old window is at the fraction `to` of the new one.
 */
export function moveWindow(window, limits, motions) {
  const moved = { ...window };
  for (const [axis, { scale = 1, from = 0.5, to = from }] of Object.entries(motions)) {
    const [range, [low, high]] = [window[axis], limits[axis]];
    const span = Math.max((range[1] - range[0]) * scale, MIN_SPANS[axis]);
    const start = clamp(interpolate(range, from) - to * span, low, high - span);
    moved[axis] = span > (high - low) * 0.999 ? limits[axis] : [start, start + span];
  }
  return moved;
}

/** Return the part of `window` between two points, which are `{ along, across }` in fractions of it. */
export function cropWindow(window, corners) {
  const cropRange = (axis) =>
    corners.map((corner) => interpolate(window[axis], clamp(corner[axis], 0, 1))).sort((a, b) => a - b);
  return { along: cropRange("along"), across: cropRange("across") };
}
