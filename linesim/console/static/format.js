// Formats numbers, lengths, times and reels for display.

const NUMBER_FORMATS = [0, 1, 2, 3].map((digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }));

export const formatNumber = (value, decimals = 0) => NUMBER_FORMATS[decimals].format(value);

/** Shows a length under 1 m in millimeters, so that one scan line is not rounded to 0. */
export const formatLength = (meters) =>
  meters < 1 ? `${formatNumber(1000 * meters, 2)} mm` : `${formatNumber(meters, 1)} m`;

/** Return the reel's number and the plant's identifiers that `record` has. */
export const formatReel = ({ reel, reel_id, order_id, recipe }) =>
  [reel, reel_id, order_id && `order ${order_id}`, recipe && `recipe ${recipe}`].filter(Boolean).join(" · ");

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** A `ratio` below 1 is never rounded up to 100%. */
export const formatPercent = (ratio) =>
  `${formatNumber(100 * (ratio < 1 - 1e-9 ? Math.min(ratio, 0.999) : ratio), 1)}%`;

export const formatSize = (defect) => `${formatNumber(defect.length_mm, 1)} × ${formatNumber(defect.width_mm, 1)} mm`;

/** Return the ISO time `time` in the browser's time zone, and name that zone. */
export const formatTime = (time) => new Date(time).toLocaleString(undefined, { timeZoneName: "short" });

/** Return a range of `from_m` to `to_m`, or its center if it is shorter than 1 m. */
export const formatRange = ({ from_m, to_m }) =>
  to_m - from_m < 1
    ? `${formatNumber((from_m + to_m) / 2, 1)} m`
    : `${formatNumber(from_m, 1)} to ${formatNumber(to_m, 1)} m`;

/** Return the position of `defect` on each reel that it crosses, or only on `reel` if it crosses that. */
export function formatPosition({ reel_ranges }, reel) {
  const selected = reel_ranges.filter((range) => range.reel === Number(reel));
  const ranges = selected.length ? selected : reel_ranges;
  return ranges.map((range) => `Reel ${range.reel}, ${formatRange(range)}`).join("; ");
}
