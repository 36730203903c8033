// A canvas that is redrawn at the screen's resolution, and the paints that the map and its charts share.

import { html, useLayoutEffect, useRef, useState } from "../preact.js";

const HATCH_PERIOD_EM = 0.65;

/** Return the `width` and `height` of the element of `ref`, and its font size `em`, all in CSS pixels. */
export function useSize(ref) {
  const [size, setSize] = useState({ width: 0, height: 0, em: 1 });
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ target, contentRect }]) =>
      setSize({
        width: contentRect.width,
        height: contentRect.height,
        em: parseFloat(getComputedStyle(target).fontSize),
      }),
    );
    observer.observe(ref.current);
    return () => observer.disconnect();
  }, []);
  return size;
}

function createHatch(context, color, em) {
  const periodPx = Math.round(HATCH_PERIOD_EM * em);
  const tile = new OffscreenCanvas(periodPx, periodPx).getContext("2d");
  tile.fillStyle = color;
  for (let y = 0; y < periodPx; y++)
    for (let x = 0; x < periodPx; x++) {
      tile.globalAlpha = (x + y) % periodPx < periodPx / 4 ? 0.6 : 0.17;
      tile.fillRect(x, y, 1, 1);
    }
  return context.createPattern(tile.canvas, "repeat");
}

/** Return the fill styles. Web without a full record of its defects is hatched, so that it never looks clean. */
function createPaints(context, em) {
  const style = getComputedStyle(context.canvas);
  const getColor = (name) => style.getPropertyValue(`--${name}`);
  return {
    em,
    web: getColor("raised"),
    text: getColor("text"),
    lane: getColor("accent"),
    warning: getColor("warning"),
    background: getColor("page"),
    gap: createHatch(context, getColor("error"), em),
    degraded: createHatch(context, getColor("warning"), em),
    pruned: createHatch(context, getColor("text-muted"), em),
  };
}

/** Calls `draw(context, size, paints)`, in CSS pixels, when it is resized and when one of `inputs` changes. */
export function Canvas({ draw, inputs, ...attributes }) {
  const [canvas, paints] = [useRef(), useRef()];
  const size = useSize(canvas);
  useLayoutEffect(() => {
    if (!size.width) return;
    const context = canvas.current.getContext("2d");
    const [width, height] = [size.width, size.height].map((cssPx) => Math.round(cssPx * devicePixelRatio));
    if (canvas.current.width === width && canvas.current.height === height) context.reset();
    else Object.assign(canvas.current, { width, height });
    context.scale(devicePixelRatio, devicePixelRatio);
    if (paints.current?.em !== size.em) paints.current = createPaints(context, size.em);
    draw(context, size, paints.current);
  }, [size, ...inputs]);
  return html`<canvas ref=${canvas} ...${attributes} />`;
}
