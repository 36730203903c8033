// The defect map of Live, Browse and Reels, with its trend and profile.

import { address, navigate } from "../address.js";
import { classes } from "../classes.js";
import { formatCount, formatNumber } from "../format.js";
import { html, useState } from "../preact.js";
import { AcrossAxis, AlongAxis, toPercent } from "./map-axes.js";
import { Canvas } from "./map-canvas.js";
import { drawMap, findMark } from "./map-drawing.js";
import { useGestures, ZOOM_IN, ZOOM_OUT } from "./map-gestures.js";
import { Profile, Trend } from "./map-histogram.js";
import { Legend } from "./map-legend.js";
import { useMapState } from "./map-state.js";
import { cropWindow, interpolate } from "./map-window.js";

export { NO_WINDOW } from "./map-window.js";

const MOUSE_TOLERANCE_PX = 12;
const TOUCH_TOLERANCE_PX = 24;
const MAX_HIGHLIGHTS = 100; // the API's limit
const UNIT_WINDOW = { along: [0, 1], across: [0, 1] };
const KEY_HELP = "Arrows pan · + − zoom · PgUp PgDn zoom across · 0 resets · Enter lists";

const formatCaption = ({ total, marks }) =>
  formatCount(total, "defect") +
  (total > marks.length ? `: all are shaded, and the ${formatNumber(marks.length)} largest are marked` : "");

/** Return the lines that describe the mark, the gaps and the alarms at `point`. */
function describePoint(map, window, point, mark) {
  const mdM = interpolate(window.along, point.along);
  const marginM = (2 * (window.along[1] - window.along[0])) / point.size.along;
  const describeIntervals = (heading, intervals) =>
    intervals
      .filter(({ from_m, to_m }) => from_m - marginM <= mdM && mdM <= to_m + marginM)
      .map(({ description }) => `${heading}: ${description}`);
  const lines = [...describeIntervals("Not inspected", map.gaps), ...describeIntervals("Alarm", map.alarms)];
  if (mark) {
    const { size_mm: sizeMm } = mark;
    lines.unshift(
      `${mark.class}, ${sizeMm < 1000 ? `${formatNumber(sizeMm, 1)} mm` : `${formatNumber(sizeMm / 1000, 1)} m`}`,
    );
  }
  return [...new Set(lines)];
}

function Tooltip({ point, lines }) {
  const side = point.along < 0.5 ? { left: toPercent(point.along) } : { right: toPercent(1 - point.along) };
  return html`
    <div class="map-tooltip" role="tooltip" style=${{ ...side, top: toPercent(point.across) }}>
      ${lines.map((line) => html`<div>${line}</div>`)}
    </div>`;
}

function Selection({ corners }) {
  const { along, across } = cropWindow(UNIT_WINDOW, corners);
  const inset = [across[0], 1 - along[1], 1 - across[1], along[0]].map(toPercent).join(" ");
  return html`<div class="map-selection" style=${{ inset }} />`;
}

function LoadedMap({ state, canPause, lanesMm, highlightedIds, children }) {
  const { map, window, move, reset, isPaused, togglePause, buildListHref } = state;
  const [isSelecting, setIsSelecting] = useState(false);
  const [pointer, setPointer] = useState();
  function listDefects(region) {
    setIsSelecting(false);
    location.hash = buildListHref(region);
  }
  const { handlers, corners } = useGestures({
    isSelecting,
    commands: { 0: reset, Home: reset, Enter: () => listDefects(window), " ": canPause && togglePause },
    onMove: move,
    onSelect: (region) => listDefects(cropWindow(window, region)),
    onHover: setPointer,
    onTap(point, isTouch) {
      const mark = findMark(map, window, point, isTouch ? TOUCH_TOLERANCE_PX : MOUSE_TOLERANCE_PX);
      if (mark) navigate({ defect: mark.id });
      setPointer(mark ? undefined : point);
    },
  });
  const pointedMark = pointer && findMark(map, window, pointer, MOUSE_TOLERANCE_PX);
  const tooltipLines = pointer ? describePoint(map, window, pointer, pointedMark) : [];
  const cursor = isSelecting ? "crosshair" : pointedMark ? "pointer" : "grab";
  const draw = (...canvas) => drawMap(...canvas, { map, window, lanesMm, highlightedIds });
  const drawInputs = [map, classes.value, JSON.stringify([window, lanesMm, highlightedIds])];
  return html`
    <div class="map-toolbar">
      ${children}
      <span class="map-caption">
        ${isPaused && html`<b class="warning">Paused: </b>`}
        ${state.error ? html`<span class="error">Not up to date. ${state.error.message}</span>` : formatCaption(map)}
      </span>
      ${canPause && html`<button type="button" class=${isPaused ? "primary" : ""} onClick=${togglePause}>${isPaused ? "Resume" : "Pause"}</button>`}
      <button type="button" aria-label="Zoom in" onClick=${() => move(ZOOM_IN)}>+</button>
      <button type="button" aria-label="Zoom out" onClick=${() => move(ZOOM_OUT)}>−</button>
      ${!canPause && html`<button type="button" onClick=${reset}>Reset zoom</button>`}
      <button type="button" aria-pressed=${isSelecting} onClick=${() => setIsSelecting(!isSelecting)}
        title="Drag over a region to list its defects. Shift and drag does the same.">Select region</button>
    </div>
    <div class="map-charts">
      <${AcrossAxis} range=${window.across} />
      <div class="map-plot" tabindex="0" role="application" aria-label="Defect map" aria-description=${KEY_HELP}
        style=${{ cursor }} ...${handlers}>
        <${Canvas} draw=${draw} inputs=${drawInputs} />
        ${corners && html`<${Selection} corners=${corners} />`}
        ${tooltipLines.length > 0 && html`<${Tooltip} point=${pointer} lines=${tooltipLines} />`}
        <small class="map-help">${KEY_HELP}${canPause && " · Space pauses"}</small>
      </div>
      <${Profile} map=${map} window=${window} />
      <${Trend} map=${map} window=${window} />
      <${AlongAxis} reels=${map.reels} range=${window.along} />
    </div>
    <${Legend} map=${map} hasLanes=${lanesMm.length > 0} />`;
}

/**
 * The map of `run`, or of its `reel`. It fills its parent, and keeps its window and class filter in the address.
 *
 * With `canPause` it follows the web, or its last `lastM` meters, until it is paused, zoomed or panned.
 * `lanesMm` are the positions of the winder's knives from the left edge. `filters` are further parameters of
 * /api/map. The map of a running line is refreshed every second, unless it `isSnapshot`.
 * `children` begin its toolbar.
 */
export function DefectMap({ lanesMm, highlightedIds = [], canPause, children, ...options }) {
  const shared = { canPause, children, highlightedIds: highlightedIds.slice(-MAX_HIGHLIGHTS) };
  const state = useMapState({ ...options, ...shared });
  const placeholder = state.error
    ? html`<p class="error" role="alert">${state.error.message} <a href="#${address.value.view}">Reset the view</a></p>`
    : html`<p><small>Loading the map…</small></p>`;
  return html`
    <div class="map" aria-busy=${state.isLoading}>
      ${state.map ? html`<${LoadedMap} state=${state} lanesMm=${lanesMm ?? []} ...${shared} />` : placeholder}
    </div>`;
}
