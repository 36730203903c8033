// The scrolling preview of the web. New scan lines enter at the top.

import { getClassColor, getClassName } from "../classes.js";
import { html, useEffect, useRef } from "../preact.js";
import { subscribe } from "../stream.js";
import { buildCropUrl } from "./tiles.js";

const MAX_ASPECT_RATIO = 4; // the scan lines that are kept, as a multiple of the preview's width
const OVERLAY_WIDTH_RATIO = 1 / 9;
const MIN_OVERLAY_SPACING_PX = 30; // between two enlarged crops, so that they do not cover the web

/** Resolve to the decoded image, or to null if it cannot be loaded. */
function loadImage(url) {
  const image = Object.assign(new Image(), { src: url });
  return image.decode().then(
    () => image,
    () => null,
  );
}

/** Keeps the recent strips and crops, so that it can draw them at any size of `canvas`. */
class PreviewPainter {
  #canvas;
  #strips = []; // newest first; `row` is the number of rows that were received before a strip
  #overlays = [];
  #rowCount = 0;
  #nextOverlayRow = 0;
  #queue = Promise.resolve();

  constructor(canvas) {
    this.#canvas = canvas;
  }

  addStrip(preview) {
    const loading = loadImage(`data:image/png;base64,${preview.png}`);
    this.#queue = this.#queue.then(async () => {
      const image = await loading;
      if (!image) return;
      const minRow = this.#rowCount - MAX_ASPECT_RATIO * image.width;
      this.#strips = [{ ...preview, image, row: this.#rowCount }, ...this.#strips.filter(({ row }) => row > minRow)];
      this.#overlays = this.#overlays.filter(({ row }) => row > minRow);
      this.#rowCount += image.height;
      this.drawWeb();
    });
  }

  async addDefect(defect) {
    if (defect.revision || defect.image || this.#rowCount < this.#nextOverlayRow) return;
    this.#nextOverlayRow = this.#rowCount + MIN_OVERLAY_SPACING_PX;
    const image = await loadImage(buildCropUrl(defect.id, 256));
    const [left, firstLine, width] = defect.box_px;
    const strip = this.#strips.find(({ run, first_line }) => run === defect.run && first_line <= firstLine);
    if (!image || !strip) return;
    const row = strip.row + (firstLine - strip.first_line) / strip.stride;
    const color = getClassColor(getClassName(defect));
    this.#overlays.push({ image, row, color, xRatio: (left + width / 2) / strip.view_px });
  }

  drawWeb() {
    const canvas = this.#canvas;
    const width = this.#strips[0]?.image.width;
    if (!width || !canvas.clientWidth) return;
    const height = Math.round((width * canvas.clientHeight) / canvas.clientWidth);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    const isVisible = ({ row }, rowCount) => row + rowCount > this.#rowCount - height;
    context.clearRect(0, 0, width, height);
    context.setTransform(1, 0, 0, -1, 0, this.#rowCount);
    for (const strip of this.#strips) {
      if (isVisible(strip, strip.image.height)) context.drawImage(strip.image, 0, strip.row);
    }
    context.resetTransform();
    for (const overlay of this.#overlays) {
      if (isVisible(overlay, OVERLAY_WIDTH_RATIO * width)) this.#drawOverlay(context, overlay);
    }
  }

  #drawOverlay(context, { image, row, color, xRatio }) {
    const canvasWidth = context.canvas.width;
    const scale = (OVERLAY_WIDTH_RATIO * canvasWidth) / Math.max(image.width, image.height);
    const [width, height] = [scale * image.width, scale * image.height];
    const left = Math.min(Math.max(xRatio * canvasWidth - width / 2, 0), canvasWidth - width);
    const box = [left, this.#rowCount - row - height / 2, width, height];
    context.drawImage(image, ...box);
    Object.assign(context, { strokeStyle: color, lineWidth: 3 }).strokeRect(...box);
  }
}

export function Preview() {
  const canvas = useRef();
  useEffect(() => {
    const painter = new PreviewPainter(canvas.current);
    const observer = new ResizeObserver(() => painter.drawWeb());
    observer.observe(canvas.current);
    const unsubscribers = [
      subscribe("preview", (preview) => painter.addStrip(preview)),
      subscribe("defect", (defect) => painter.addDefect(defect)),
    ];
    return () => {
      observer.disconnect();
      for (const unsubscribe of unsubscribers) unsubscribe();
    };
  }, []);
  return html`<canvas id="web" ref=${canvas} role="img" aria-label="Live preview of the web" />`;
}
