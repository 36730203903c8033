// The map's legend. Its classes are the buttons of the class filter.

import { address, navigate } from "../address.js";
import { classes, getClassColor } from "../classes.js";
import { formatLength, formatNumber } from "../format.js";
import { html, useRef } from "../preact.js";

function toggleClass(name) {
  const names = new Set(address.value.class);
  if (!names.delete(name)) names.add(name);
  navigate({ class: [...names], cursors: null });
}

export function Legend({ map, hasLanes }) {
  const selected = address.value.class;
  const counts = new Map(Object.entries(map.available_classes));
  const { current: names } = useRef(new Set()); // keeps absent classes, so that no button moves under a finger
  for (const name of names)
    if (!counts.has(name) && !classes.value.some((item) => item.name === name)) names.delete(name);
  for (const name of [...counts.keys(), ...selected]) names.add(name);
  const keys = [
    map.gaps.length > 0 && ["gap", `${formatLength(map.gaps_m)} not inspected`],
    ...[...new Set(map.alarms.map((alarm) => alarm.description))].map((text) => ["alarm", text]),
    map.pruned_to_m > map.from_m && ["pruned", "defects deleted by retention"],
    map.density && ["density", "lighter: more defects"],
    map.repeats.length > 0 && ["repeat", "repeating"],
    hasLanes && ["lane", "slit"],
  ].filter(Boolean);
  return html`
    <div class="map-legend" role="group" aria-label="Class filter">
      ${[...names].map(
        (name) => html`
          <button key=${name} type="button" aria-pressed=${selected.includes(name)} onClick=${() => toggleClass(name)}>
            <i class="dot" style=${{ color: getClassColor(name) }} />${name} <small>${formatNumber(counts.get(name) ?? 0)}</small>
          </button>`,
      )}
      ${selected.length > 0 && html`<button type="button" onClick=${() => navigate({ class: [], cursors: null })}>All classes</button>`}
      ${keys.map(([kind, text]) => html`<span key=${text}><i class="map-key ${kind}" />${text}</span>`)}
    </div>`;
}
