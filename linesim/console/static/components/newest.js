// The newest defects. They are replaced slowly enough to be read, and never while they are in use.

import { address } from "../address.js";
import { buildDefectPath, buildUrl, useResource } from "../api.js";
import { isLive } from "../line-state.js";
import { planted } from "../planted.js";
import { html, useLayoutEffect, useRef, useState } from "../preact.js";
import { staleSince } from "../stream.js";
import { Tiles } from "./tiles.js";

const TILE_COUNT = 8;
const REFRESH_INTERVAL_MS = 4000;

const useDefect = (id) => useResource(id && buildUrl(buildDefectPath(id))).data;

export function NewestDefects({ run }) {
  const [defects, setDefects] = useState([]);
  const [isPaused, setIsPaused] = useState(false);
  const [container, isHovered] = [useRef(), useRef(false)];
  const url = buildUrl("defects", { run, ignored: false, limit: TILE_COUNT });
  const { data, error } = useResource(url, { intervalMs: REFRESH_INTERVAL_MS });
  const plantedDefect = useDefect(planted.value?.run === run && planted.value.defectId);
  const openDefect = useDefect(address.value.defect);

  // Only new data replaces the tiles. A focus event does not, since the focus may be moving to another tile.
  useLayoutEffect(() => {
    const isInUse = isHovered.current || address.value.defect || container.current.querySelector(":focus-visible");
    const keepsTiles = Boolean(isInUse) && defects.length > 0;
    setIsPaused(keepsTiles);
    if (keepsTiles) return;
    const others = data?.defects.filter(({ id }) => id !== plantedDefect?.id) ?? [];
    setDefects([plantedDefect, ...others].filter(Boolean).slice(0, TILE_COUNT));
  }, [data, plantedDefect]);
  useLayoutEffect(() => {
    setDefects((shown) => shown.map((defect) => (defect.id === openDefect?.id ? openDefect : defect)));
  }, [openDefect]); // its label may have changed

  const captions = [
    plantedDefect && defects[0]?.id === plantedDefect.id && "the planted defect first",
    staleSince.value && "not up to date",
    isLive.value && (isPaused ? "paused while you use them" : `updated every ${REFRESH_INTERVAL_MS / 1000} s`),
  ];
  function trackPointer(event) {
    isHovered.current = event.type === "pointerenter";
  }
  return html`
    <section class="card" id="newest-card">
      <h2>Newest defects <small>${error?.message ?? captions.filter(Boolean).join(", ")}</small></h2>
      <div id="newest" ref=${container} onPointerEnter=${trackPointer} onPointerLeave=${trackPointer}>
        <${Tiles} defects=${defects} />
        ${data?.total === 0 && html`<p class="muted">No defect yet.</p>`}
      </div>
    </section>`;
}
