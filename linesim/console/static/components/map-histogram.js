// The trend along the web and the profile across it: bars stacked by class, aligned with the map.

import { classes, getClassColor } from "../classes.js";
import { formatNumber } from "../format.js";
import { html } from "../preact.js";
import { Canvas } from "./map-canvas.js";
import { normalize } from "./map-window.js";

const MIN_HATCH_PX = 4;

const sumBins = ({ counts, bounds }) =>
  bounds.slice(1).map((_, index) => Object.values(counts).reduce((sum, bins) => sum + bins[index], 0));

/** Bars grow from one side. From the other, hatching covers the share of each bin that was not fully inspected. */
function drawHistogram(context, { width, height }, paints, { histogram, range, isProfile, maxCount, prunedTo }) {
  const [length, depth] = isProfile ? [height, width] : [width, height];
  context.transform(...(isProfile ? [0, 1, 1, 0, 0, 0] : [1, 0, 0, -1, 0, height]));
  const positions = histogram.bounds.map((bound) => Math.round(length * normalize(range, bound)));
  const series = Object.entries(histogram.counts).map(([name, counts]) => [getClassColor(name), counts]);
  const toHatchDepth = (share) => share && Math.max(share * depth, MIN_HATCH_PX);
  for (const [index, start] of positions.slice(0, -1).entries()) {
    const binPx = positions[index + 1] - start;
    function fillStack(offset, thicknessPx, layers) {
      for (const [paint, layerPx] of layers) {
        if (!layerPx) continue;
        context.fillStyle = paint;
        context.fillRect(start, offset, thicknessPx, layerPx);
        offset += layerPx;
      }
    }
    fillStack(0, binPx, [[paints.web, depth]]);
    if (histogram.bounds[index] < prunedTo) fillStack(0, binPx, [[paints.pruned, depth]]);
    fillStack(depth, binPx, [
      [paints.gap, -toHatchDepth(histogram.uninspected_shares[index])],
      [paints.degraded, -toHatchDepth(histogram.degraded_shares[index])],
    ]);
    const bars = series.map(([color, counts]) => [color, ((depth - MIN_HATCH_PX) * counts[index]) / maxCount]);
    fillStack(0, Math.max(binPx - 1, 1), bars);
  }
}

function Histogram({ name, title, histogram, unit, ...options }) {
  const peakCount = Math.max(...sumBins(histogram));
  const maxCount = Math.max(peakCount, 1);
  const draw = (...canvas) => drawHistogram(...canvas, { histogram, maxCount, ...options });
  return html`
    <small class="map-${name}-scale">
      <b>${title}</b> up to ${formatNumber(peakCount)} in ${formatNumber(histogram.bin_size, 3)}\u00a0${unit}
    </small>
    <div class="map-${name}">
      <${Canvas} role="img" aria-label="${title} of defects by class" draw=${draw}
        inputs=${[histogram, ...options.range, classes.value]} />
    </div>`;
}

export const Trend = ({ map, window }) => html`
  <${Histogram} name="trend" title="Trend" unit="m" histogram=${map.trend} range=${window.along}
    prunedTo=${map.pruned_to_m} />`;

export const Profile = ({ map, window }) => html`
  <${Histogram} name="profile" title="Profile" unit="mm" histogram=${map.profile} range=${window.across} isProfile
    prunedTo=${map.pruned_to_m > map.from_m ? Infinity : 0} />`;
