// The tiles of the Teach view, which are selected by click, tap or key.

import { navigate } from "../address.js";
import { useShortcuts } from "../keyboard.js";
import { html, useRef, useState } from "../preact.js";
import { buildDefectHref, TileContent } from "./tiles.js";

/** Return the id of the tile that has the focus, if any. */
export const getFocusedId = () => document.activeElement.closest("#queue .tile")?.dataset.id;

export const focusTile = (id, options) =>
  document.querySelector(`#queue .tile[data-id="${CSS.escape(id)}"]`)?.focus(options);

/** `selectedIds` is in the order of selection. `onSelect` receives a function that returns the new list. */
export function ReviewGrid({ defects, selectedIds, onSelect }) {
  const ref = useRef();
  const pointerType = useRef();
  const ids = defects.map(({ id }) => id);
  const [lastFocusedId, setLastFocusedId] = useState();
  const tabStopId = ids.includes(lastFocusedId) ? lastFocusedId : ids[0];

  function moveFocus(offset) {
    const id = getFocusedId() ? ids[ids.indexOf(getFocusedId()) + offset] : tabStopId;
    if (id) focusTile(id);
  }

  const countColumns = () => getComputedStyle(ref.current).gridTemplateColumns.split(" ").length;

  useShortcuts(ref, {
    arrowleft: () => moveFocus(-1),
    arrowright: () => moveFocus(1),
    arrowup: () => moveFocus(-countColumns()),
    arrowdown: () => moveFocus(countColumns()),
    a: () => onSelect(() => ids),
    escape: () => onSelect(() => []),
  });

  function selectTile(id, isRange) {
    onSelect((selected) => {
      if (!isRange) return selected.includes(id) ? selected.filter((other) => other !== id) : [...selected, id];
      const indices = [selected.at(-1) ?? id, id].map((item) => ids.indexOf(item));
      return [...new Set([...selected, ...ids.slice(Math.min(...indices), Math.max(...indices) + 1)])];
    });
  }

  function openOnEnter(event, id) {
    if (event.key !== "Enter") return;
    event.preventDefault();
    navigate({ defect: id });
  }

  const renderTile = (defect) => html`
    <div key=${defect.id}>
      <button type="button" class=${defect.ignored ? "tile ignored" : "tile"} data-id=${defect.id}
        aria-pressed=${selectedIds.includes(defect.id)} tabindex=${defect.id === tabStopId ? 0 : -1}
        onFocus=${() => setLastFocusedId(defect.id)}
        onKeyDown=${(event) => openOnEnter(event, defect.id)}
        onClick=${(event) => selectTile(defect.id, event.shiftKey)}
        onDblClick=${() => pointerType.current === "mouse" && navigate({ defect: defect.id })}>
        <${TileContent} defect=${defect} />
      </button>
      <a class="button" href=${buildDefectHref(defect.id)} tabindex="-1" aria-label="Open" title="Open">
        <svg viewBox="0 0 16 16" aria-hidden="true"><path d="M9 2h5v5M14 2 9 7M7 14H2V9M2 14l5-5" /></svg>
      </a>
    </div>`;

  function handlePointerDown(event) {
    pointerType.current = event.pointerType;
  }

  return html`<div id="queue" class="tiles" ref=${ref} onPointerDown=${handlePointerDown}>${defects.map(renderTile)}</div>`;
}
