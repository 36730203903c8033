// The defect dialog: crop, outline, measurements, label and the most similar defects.

import { navigate } from "../address.js";
import { buildDefectPath, buildUrl, useResource } from "../api.js";
import { formatClass, getClassName, UNKNOWN } from "../classes.js";
import { formatNumber, formatPercent, formatReel, formatSize, formatTime } from "../format.js";
import { acknowledgeLabels, labelDefects, notice, showNotice } from "../labeling.js";
import { Fragment, html, useLayoutEffect, useRef, useState } from "../preact.js";
import { LabelPanel } from "./label-panel.js";
import { ignoreDoubleClick, Modal } from "./modal.js";
import { buildCropUrl, ClassName, Tiles } from "./tiles.js";

const MIN_RANGE_M = 1; // a shorter defect on one reel is shown at its center

const closeDialog = () => navigate({ defect: null });

function describeTag({ class: name, confidence }) {
  if (confidence === null) return formatClass(name);
  const scope = name === UNKNOWN ? " in the nearest class" : "";
  return `${formatClass(name)}, ${formatPercent(confidence)} confidence${scope}`;
}

function describePosition({ reel, reel_md_m, reel_ranges, length_mm }) {
  if (reel_ranges.length === 1 && length_mm < 1000 * MIN_RANGE_M)
    return `${formatNumber(reel_md_m, 2)} m into reel ${reel}`;
  const describeRange = (range) =>
    `${formatNumber(range.from_m, 2)} to ${formatNumber(range.to_m, 2)} m into reel ${reel_ranges.length > 1 ? formatReel(range) : range.reel}`;
  return reel_ranges.map((range) => html`<div key=${range.reel}>${describeRange(range)}</div>`);
}

function Properties({ defect }) {
  const { score, tagged_ms } = defect;
  const properties = {
    Tagged: describeTag(defect),
    Labeled: defect.label ? formatClass(defect.label) : "no",
    Ignored: defect.ignored && "not counted, graded, marked or published",
    Score: score !== null && formatNumber(score, 3),
    Size: formatSize(defect) + (defect.truncated ? ", truncated" : ""),
    Area: `${formatNumber(defect.area_mm2, 1)} mm²`,
    Along: describePosition(defect),
    Across: `${formatNumber(defect.cd_mm, 1)} mm from the left edge`,
    "Reel ID": defect.reel_id,
    "Order ID": defect.order_id,
    Recipe: defect.recipe,
    Time: formatTime(defect.time),
    "Tagged after": tagged_ms !== null && `${formatNumber(tagged_ms, 1)} ms`,
    Source: defect.image ?? (defect.simulated && "simulated"),
    Error: defect.error,
    ID: defect.id,
  };
  const rows = Object.entries(properties).filter(([, value]) => value);
  return html`
    <dl id="properties">${rows.map(([name, value]) => html`<${Fragment} key=${name}><dt>${name}</dt><dd>${value}</dd><//>`)}</dl>`;
}

function Crop({ defect, hasOutline }) {
  const [width, height] = defect.crop_px;
  const outlines = hasOutline ? defect.outlines_px : [];
  return html`
    <svg id="crop" viewBox="0 0 ${width} ${height}" role="img" aria-label="The defect's crop">
      <image href=${buildCropUrl(defect.id, 2048)} width=${width} height=${height} />
      ${outlines.map((outline) => html`<polygon points=${outline.flat().join(" ")} transform="translate(0.5 0.5)" />`)}
    </svg>`;
}

function SimilarDefects({ id }) {
  const { data: defects, error } = useResource(buildUrl(`${buildDefectPath(id)}/similar`));
  return html`
    <section id="similar">
      <h2>Most similar</h2>
      ${error && html`<p class="error">${error.message}</p>`}
      ${defects?.length ? html`<${Tiles} defects=${defects} />` : !error && html`<p>${defects ? "There are no other defects." : "Searching…"}</p>`}
    </section>`;
}

function DefectDetails({ defect, hasOutline, onOutlineChange }) {
  useLayoutEffect(() => acknowledgeLabels([defect]), []);
  const applyLabel = (label) =>
    label === null && !defect.label ? showNotice("This defect has no label") : labelDefects([defect.id], label);
  return html`
    <div class="columns">
      <div>
        <${Crop} defect=${defect} hasOutline=${hasOutline} />
        <label><input type="checkbox" checked=${hasOutline} onChange=${onOutlineChange} /> Show the outline</label>
      </div>
      <${Properties} defect=${defect} />
    </div>
    <${LabelPanel} onLabel=${applyLabel} />
    <${SimilarDefects} id=${defect.id} />`;
}

export function DefectDialog({ id }) {
  const { data: defect, error } = useResource(buildUrl(buildDefectPath(id)));
  const [hasOutline, setHasOutline] = useState(true);
  const title = useRef();
  useLayoutEffect(() => {
    notice.value = null;
    title.current.focus();
  }, [id]);
  const errorText = error?.status === 404 ? `The archive has no defect ${id}. It may have expired.` : error?.message;
  return html`
    <${Modal} id="defect" data-id=${defect?.id} aria-labelledby="defect-name" onClose=${closeDialog}>
      <header>
        <h2 id="defect-name" ref=${title} tabindex="-1">
          ${defect ? html`<${ClassName} name=${getClassName(defect)} />` : error ? "Defect" : "Loading…"}
        </h2>
        <button type="button" onClick=${ignoreDoubleClick(closeDialog)}>Close</button>
      </header>
      ${error && html`<p class="error">${errorText}</p>`}
      ${defect && html`<${DefectDetails} key=${id} defect=${defect} hasOutline=${hasOutline} onOutlineChange=${() => setHasOutline(!hasOutline)} />`}
    <//>`;
}
