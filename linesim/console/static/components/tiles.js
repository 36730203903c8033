// The tiles that show defects. Each is a link that opens the defect's dialog.

import { address, buildHref } from "../address.js";
import { buildDefectPath, buildUrl } from "../api.js";
import { formatClass, getClassColor, getClassName, UNKNOWN } from "../classes.js";
import { formatPercent, formatPosition, formatSize } from "../format.js";
import { html } from "../preact.js";

const MAX_ASPECT_RATIO = 50; // the whole crop of a longer defect would be too thin to see, so its middle is shown

export const ColorDot = ({ name }) => html`<i class="dot" style=${{ color: getClassColor(name) }} />`;

export const ClassName = ({ name }) =>
  html`<span class="class-name"><${ColorDot} name=${name} /><bdi>${formatClass(name)}</bdi></span>`;

export const buildDefectHref = (id) => buildHref({ ...address.value, defect: id });

export const buildCropUrl = (id, longestPx) => buildUrl(`${buildDefectPath(id)}/crop.png`, { longest_px: longestPx });

/** With `reel`, a defect that crosses several reels shows only its range on that one. */
export function TileContent({ defect, reel }) {
  const { id, label, ignored } = defect;
  const confidence = defect.class === UNKNOWN ? null : defect.confidence;
  const isElongated = defect.length_mm > MAX_ASPECT_RATIO * defect.width_mm;
  return html`
    <img src=${buildCropUrl(id, isElongated ? 2048 : 256)} style=${{ objectFit: isElongated ? "cover" : null }}
      alt="" loading="lazy" draggable=${false} />
    <span class="tags">
      ${label ? html`<span class="labeled">labeled</span>` : confidence !== null && html`<span title="Confidence">${formatPercent(confidence)}</span>`}
      ${ignored && html`<span>ignored</span>`}
    </span>
    <b><${ClassName} name=${getClassName(defect)} /></b>
    <small>${formatSize(defect)}</small>
    <small>${formatPosition(defect, reel)}</small>`;
}

export const Tile = ({ defect, reel }) => html`
  <a class=${defect.ignored ? "tile ignored" : "tile"} data-id=${defect.id} href=${buildDefectHref(defect.id)}>
    <${TileContent} defect=${defect} reel=${reel} />
  </a>`;

export const Tiles = ({ defects, reel }) => html`
  <div class="tiles">${defects.map((defect) => html`<${Tile} key=${defect.id} defect=${defect} reel=${reel} />`)}</div>`;
