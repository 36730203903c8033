// The map's axes. Along the web, each reel is named, and its ticks are meters into it.

import { formatNumber, formatReel } from "../format.js";
import { html, useRef } from "../preact.js";
import { useSize } from "./map-canvas.js";
import { clamp, normalize } from "./map-window.js";

const ALONG_TICK_SPACING_EM = 7;
const ACROSS_TICK_SPACING_EM = 2.2;
const MIN_REEL_LABEL_EM = 4;
const TICK_LABEL_EM = 5.5;

export const toPercent = (fraction) => `${100 * fraction}%`;

/** Return the multiples from `low` to `high` of the smallest round step that is at least `minStep`. */
function computeTicks(low, high, minStep) {
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= minStep);
  const firstIndex = Math.ceil(Math.max(low, 0) / step);
  return Array.from({ length: Math.floor(high / step) - firstIndex + 1 }, (_, index) => (firstIndex + index) * step);
}

export function AlongAxis({ reels, range }) {
  const element = useRef();
  const { width, em } = useSize(element);
  const metersPerEm = ((range[1] - range[0]) * em) / width;
  function renderReel(reel, index) {
    const isLast = index === reels.length - 1;
    const [fromM, toM] = [reel.from_m, isLast ? Infinity : reel.to_m].map((mdM) => clamp(mdM, ...range));
    if (!width || toM - fromM < MIN_REEL_LABEL_EM * metersPerEm) return null;
    const lastTickM = Math.max(fromM, toM - (toM < range[1] ? TICK_LABEL_EM * metersPerEm : 0));
    const ticks = computeTicks(fromM - reel.from_m, lastTickM - reel.from_m, ALONG_TICK_SPACING_EM * metersPerEm);
    const left = normalize(range, fromM);
    return html`
      <div key=${reel.reel} style=${{ left: toPercent(left), width: toPercent(normalize(range, toM) - left) }}>
        ${ticks.map((tick) => {
          const style = { left: toPercent(normalize([fromM, toM], reel.from_m + tick)) };
          return html`<span style=${style}>${formatNumber(tick, 3)} m</span>`;
        })}
        <b title="Reel ${formatReel(reel)}">Reel ${formatReel({ reel: reel.reel, reel_id: reel.reel_id })}</b>
      </div>`;
  }
  return html`<div class="map-along" ref=${element}>${reels.map(renderReel)}</div>`;
}

export function AcrossAxis({ range }) {
  const element = useRef();
  const { height, em } = useSize(element);
  const ticks = height ? computeTicks(...range, ((range[1] - range[0]) * ACROSS_TICK_SPACING_EM * em) / height) : [];
  function renderTick(tick) {
    const top = toPercent(normalize(range, tick));
    const style = { top, translate: `0 -${top}` }; // keeps the first and the last label within the axis
    return html`<span style=${style}>${formatNumber(tick, 1)} mm</span>`;
  }
  return html`<div class="map-across" ref=${element}>${ticks.map(renderTick)}</div>`;
}
