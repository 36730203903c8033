// Draws a response of /api/map. The web runs from left to right, with its left edge at the top.

import { getClassColor } from "../classes.js";
import { formatNumber } from "../format.js";
import { clamp, normalize } from "./map-window.js";

const DENSE_MARK_COUNT = 800; // above this, marks are smaller, and square, which is much faster to draw
const MAX_REPEAT_LABELS = 5;
const MIN_BAND_PX = 2;
const MIN_DENSITY_ALPHA = 15; // of 255
const DENSITY_ALPHA_RANGE = 85;

const densityImages = new WeakMap();

/** Return functions from positions on the web to pixels, and from a mark to its rectangle. */
function createProjection(map, window, { width, height, em }) {
  const toX = (mdM) => width * normalize(window.along, mdM);
  const toY = (cdMm) => height * normalize(window.across, cdMm);
  const scale = em * (map.marks.length > DENSE_MARK_COUNT ? 0.45 : 1);
  function toBox(mark) {
    const sizeMm = Math.min(mark.size_mm, 4 * mark.width_mm); // so that a streak is a thin line
    const radius = scale * Math.min(0.17 + Math.sqrt(sizeMm) / 45, 0.5);
    const [left, right] = [mark.from_m, mark.to_m].map((mdM) => clamp(toX(mdM), -width, 2 * width));
    return {
      x: (left + right) / 2,
      y: toY(Math.max(mark.cd_mm, 0)),
      halfWidth: Math.max((right - left) / 2, radius),
      halfHeight: Math.max((toY(mark.width_mm) - toY(0)) / 2, radius),
      radius,
    };
  }
  return { toX, toY, toBox };
}

/** Return the mark nearest to `point`, if it is within `tolerancePx`. Of overlapping marks, return the smallest. */
export function findMark(map, window, point, tolerancePx) {
  const [width, height] = [point.size.along, point.size.across];
  const { toBox } = createProjection(map, window, { width, height, em: 0 });
  let nearest;
  let nearestPx = tolerancePx;
  for (const mark of map.marks) {
    const { x, y, halfWidth, halfHeight } = toBox(mark);
    const distancePx = Math.hypot(
      Math.max(Math.abs(point.along * width - x) - halfWidth, 0),
      Math.max(Math.abs(point.across * height - y) - halfHeight, 0),
    );
    if (distancePx <= nearestPx) [nearest, nearestPx] = [mark, distancePx];
  }
  return nearest;
}

export function drawMap(context, size, paints, { map, window, lanesMm, highlightedIds }) {
  const scene = { context, paints, map, ...size, ...createProjection(map, window, size) };
  drawWeb(scene);
  if (map.density) drawDensity(scene);
  drawCoverage(scene);
  drawMarks(scene);
  drawCuts(scene, lanesMm);
  drawRepeats(scene);
  drawHighlights(scene, highlightedIds);
}

function drawWeb({ context, paints, map, toX, toY }) {
  context.beginPath();
  context.moveTo(toX(map.to_m), toY(0));
  context.lineTo(toX(map.from_m), toY(0));
  for (const edge of map.edges) context.lineTo(toX(edge.md_m), toY(edge.width_mm));
  context.fillStyle = paints.web;
  context.fill();
}

/** Return an image with one pixel for each cell, shaded by its defects per area: the outer cells are partial. */
function renderDensity({ density, trend, profile }) {
  const [lengths, widths] = [trend, profile].map(({ bounds }) =>
    bounds.slice(1).map((end, index) => end - bounds[index]),
  );
  const densities = widths.flatMap((width, row) =>
    lengths.map((length, column) => density[column][row] / (length * width) || 0),
  );
  const maxDensity = Math.max(...densities);
  const image = new ImageData(lengths.length, widths.length);
  image.data.fill(255);
  for (const [index, value] of densities.entries())
    image.data[4 * index + 3] = value && MIN_DENSITY_ALPHA + (DENSITY_ALPHA_RANGE * value) / maxDensity;
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d");
  context.putImageData(image, 0, 0);
  return context.canvas;
}

function drawDensity({ context, map, toX, toY }) {
  if (!densityImages.has(map)) densityImages.set(map, renderDensity(map));
  // Return the start and the extent in pixels, of the bins and of the bins as if none were partial.
  const measureBins = ({ bounds, bin_size }, toPx) => {
    const wholeStart = Math.floor(bounds[0] / bin_size + 1e-6) * bin_size;
    const ranges = [
      [bounds[0], bounds.at(-1)],
      [wholeStart, wholeStart + (bounds.length - 1) * bin_size],
    ];
    return ranges.map(([from, to]) => [toPx(from), toPx(to) - toPx(from)]);
  };
  const [xs, ys] = [measureBins(map.trend, toX), measureBins(map.profile, toY)];
  const [clipBox, imageBox] = [0, 1].map((index) => [xs[index][0], ys[index][0], xs[index][1], ys[index][1]]);
  context.save();
  context.beginPath();
  context.rect(...clipBox);
  context.clip();
  context.imageSmoothingEnabled = false;
  context.drawImage(densityImages.get(map), ...imageBox);
  context.restore();
}

function drawCoverage({ context, paints, map, toX, height }) {
  function fillBands(paint, intervals) {
    context.beginPath();
    for (const { from_m, to_m } of intervals)
      context.rect(toX(from_m), 0, Math.max(toX(to_m) - toX(from_m), MIN_BAND_PX), height);
    context.fillStyle = paint;
    context.fill();
  }
  if (map.pruned_to_m > map.from_m)
    fillBands(paints.pruned, [{ from_m: map.from_m, to_m: Math.min(map.pruned_to_m, map.to_m) }]);
  context.globalAlpha = 0.5;
  fillBands(paints.degraded, map.alarms);
  context.globalAlpha = 1;
  fillBands(paints.gap, [...map.gaps, ...findUnlistedGaps(map)]);
}

/** The response lists only the longest gaps. Return the bins of the trend that have only shorter ones. */
function findUnlistedGaps({ gaps, trend: { bounds, uninspected_shares } }) {
  return uninspected_shares.flatMap((share, index) => {
    const [fromM, toM] = bounds.slice(index, index + 2);
    const isUnlisted = share && !gaps.some((gap) => gap.from_m < toM && gap.to_m > fromM);
    return isUnlisted ? { from_m: fromM, to_m: fromM + share * (toM - fromM) } : [];
  });
}

function drawMarks({ context, map, toBox }) {
  const colors = new Map(Object.keys(map.classes).map((name) => [name, getClassColor(name)]));
  for (const mark of map.marks) {
    const { x, y, halfWidth, halfHeight, radius } = toBox(mark);
    const box = [x - halfWidth, y - halfHeight, 2 * halfWidth, 2 * halfHeight];
    context.fillStyle = colors.get(mark.class);
    if (map.marks.length > DENSE_MARK_COUNT) context.fillRect(...box);
    else {
      context.beginPath();
      context.roundRect(...box, radius);
      context.fill();
    }
  }
}

/** Draw the reel changes and the winder's knives. */
function drawCuts({ context, paints, map, toX, toY, width, height, em }, lanesMm) {
  context.fillStyle = paints.text;
  for (const reel of map.reels.slice(1)) context.fillRect(toX(reel.from_m) - 0.5, 0, 1, height);
  context.save();
  context.beginPath();
  for (const cdMm of lanesMm) {
    context.moveTo(0, toY(cdMm));
    context.lineTo(width, toY(cdMm));
  }
  context.setLineDash([em / 2, em / 3]);
  context.strokeStyle = paints.lane;
  context.lineWidth = em / 9;
  context.stroke();
  context.restore();
}

function drawRepeats({ context, paints, map, toX, toY, width, em }) {
  context.font = `${em}px system-ui, sans-serif`;
  context.fillStyle = paints.warning;
  for (const [index, repeat] of map.repeats.entries()) {
    const [left, y] = [toX(repeat.from_m) - em / 2, toY(repeat.cd_mm)];
    context.beginPath();
    context.roundRect(left, y - 0.6 * em, toX(repeat.to_m) - left + em / 2, 1.2 * em, 0.6 * em);
    Object.assign(context, { strokeStyle: paints.warning, lineWidth: em / 10 }).stroke();
    if (index >= MAX_REPEAT_LABELS) continue;
    const text = `${repeat.roll ?? "unlisted roll"}, every ${formatNumber(repeat.period_m, 2)} m`;
    const position = [clamp(left, 0, width - context.measureText(text).width), y + (y < 2 * em ? 1.7 : -1) * em];
    Object.assign(context, { strokeStyle: paints.background, lineWidth: em / 4 }).strokeText(text, ...position);
    context.fillText(text, ...position);
  }
}

function drawHighlights({ context, paints, map, toBox, em }, highlightedIds) {
  context.beginPath();
  for (const mark of map.marks.filter(({ id }) => highlightedIds.includes(id))) {
    const { x, y, halfWidth, halfHeight } = toBox(mark);
    const [ringX, ringY] = [halfWidth + em / 2, halfHeight + em / 2];
    context.roundRect(x - ringX, y - ringY, 2 * ringX, 2 * ringY, em);
  }
  Object.assign(context, { strokeStyle: paints.text, lineWidth: em / 7 }).stroke();
}
