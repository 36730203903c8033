// Turns mouse, touch and keyboard input on the map into motions of its window; see `moveWindow`.

import { useRef, useState } from "../preact.js";

const AXES = ["along", "across"];
const DRAG_THRESHOLD_PX = 6;
const MIN_PINCH_PX = 50; // fingers that are closer than this on an axis do not zoom it
const WHEEL_PX_PER_DOUBLING = 240;
const WHEEL_LINE_PX = 30;

export const ZOOM_IN = { along: { scale: 0.5 } };
export const ZOOM_OUT = { along: { scale: 2 } };
const KEY_MOTIONS = new Map([
  ["+", ZOOM_IN],
  ["=", ZOOM_IN],
  ["-", ZOOM_OUT],
  ["PageUp", { across: { scale: 0.5 } }],
  ["PageDown", { across: { scale: 2 } }],
  ["ArrowLeft", { along: { to: 0.75 } }],
  ["ArrowRight", { along: { to: 0.25 } }],
  ["ArrowUp", { across: { to: 0.75 } }],
  ["ArrowDown", { across: { to: 0.25 } }],
]);

/** Return the position of `event` in fractions of its element, and the element's `size` in pixels. */
function locateEvent({ currentTarget, clientX, clientY }) {
  const { left, top, width, height } = currentTarget.getBoundingClientRect();
  return { along: (clientX - left) / width, across: (clientY - top) / height, size: { along: width, across: height } };
}

/** Return the motions that keep the web under one or two pointers as they move from `before` to `after`. */
function computeMotions(before, after) {
  const computeMotion = (axis) => {
    const [from, to] = [before, after].map((points) => (points[0][axis] + points.at(-1)[axis]) / 2);
    const [oldPx, newPx] = [before, after].map(
      (points) => Math.abs(points[0][axis] - points.at(-1)[axis]) * points[0].size[axis],
    );
    return { from, to, scale: Math.min(oldPx, newPx) < MIN_PINCH_PX ? 1 : oldPx / newPx };
  };
  return Object.fromEntries(AXES.map((axis) => [axis, computeMotion(axis)]));
}

/**
 * Return the event `handlers` of the map, and the two `corners` of the region that is being selected.
 *
 * A drag selects if `isSelecting` or with Shift, and otherwise pans. `commands` maps further keys to functions.
 * `onMove` also receives whether the motion continues a drag.
 */
export function useGestures({ isSelecting, commands, onMove, onSelect, onHover, onTap }) {
  const [corners, setCorners] = useState();
  const { current: gesture } = useRef({ pointers: new Map() });

  function endPointer(event) {
    if (!gesture.pointers.delete(event.pointerId)) return;
    if (gesture.selects && gesture.isDrag && event.type === "pointerup") onSelect([gesture.start, locateEvent(event)]);
    setCorners();
  }

  const handlers = {
    onPointerDown(event) {
      if (event.button !== 0) return;
      event.currentTarget.setPointerCapture(event.pointerId);
      const start = locateEvent(event);
      const isPinch = gesture.pointers.set(event.pointerId, start).size > 1;
      const selects = !isPinch && (isSelecting || event.shiftKey);
      Object.assign(gesture, {
        start,
        selects,
        isDrag: isPinch,
        hasMoved: isPinch && gesture.hasMoved,
        isTouch: event.pointerType === "touch",
      });
      setCorners();
    },
    onPointerMove(event) {
      const { pointers, start } = gesture;
      const point = locateEvent(event);
      if (!pointers.has(event.pointerId)) return onHover(point);
      gesture.isDrag ||= AXES.some(
        (axis) => Math.abs(point[axis] - start[axis]) * point.size[axis] > DRAG_THRESHOLD_PX,
      );
      if (!gesture.isDrag) return;
      onHover();
      if (gesture.selects) return setCorners([start, point]);
      const before = [...pointers.values()];
      onMove(computeMotions(before, [...pointers.set(event.pointerId, point).values()]), gesture.hasMoved);
      gesture.hasMoved = true;
    },
    onPointerUp: endPointer,
    onPointerCancel: endPointer,
    onPointerLeave: () => onHover(),
    onClick: (event) => gesture.isDrag || onTap(locateEvent(event), gesture.isTouch),
    onWheel(event) {
      event.preventDefault();
      const point = locateEvent(event);
      const [deltaX, deltaY] = [event.deltaX, event.deltaY].map(
        (delta) => delta * (event.deltaMode ? WHEEL_LINE_PX : 1),
      );
      const zoom = (axis, deltaPx) => ({
        [axis]: { from: point[axis], scale: 2 ** (deltaPx / WHEEL_PX_PER_DOUBLING) },
      });
      onHover();
      if (event.shiftKey) onMove(zoom("across", deltaY || deltaX));
      else if (Math.abs(deltaX) > Math.abs(deltaY)) onMove({ along: { to: 0.5 - deltaX / point.size.along } });
      else onMove(zoom("along", deltaY));
    },
    onKeyDown(event) {
      const [motions, command] = [KEY_MOTIONS.get(event.key), commands[event.key]];
      if (event.ctrlKey || event.metaKey || event.altKey || !(motions || command)) return;
      event.preventDefault();
      if (motions) onMove(motions);
      else command();
    },
  };
  return { handlers, corners };
}
