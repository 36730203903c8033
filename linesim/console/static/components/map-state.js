// The map's data and window, and the actions that change them through the address.

import { address, buildHref, navigate } from "../address.js";
import { buildUrl, useResource } from "../api.js";
import { computed, useEffect, useRef, useState } from "../preact.js";
import { status } from "../stream.js";
import {
  ACROSS_KEYS,
  decodeWindow,
  encodeWindow,
  getAlongKeys,
  getLimits,
  moveWindow,
  NO_WINDOW,
  pickKeys,
} from "./map-window.js";

const REFRESH_INTERVAL_MS = 1000;
const REPEATS_BELOW = 100_000; // among more defects, the series of the last 3,000 would be specks
const COMMIT_DELAY_MS = 100; // a window that is still moving is written to the address after this pause
const GESTURE_TIMEOUT_MS = 700; // a drag is one history entry, and so are other motions that are closer in time

const liveRun = computed(() => (status.value?.live ? status.value.run : undefined));

/** Read the map of `query`. The previous one stays while it loads, and with it the keyboard focus. */
function useMap(query, intervalMs) {
  const { data, error } = useResource(buildUrl("map", { ...query, repeats_below: REPEATS_BELOW }), { intervalMs });
  const isLoading = !data && !error;
  const map = useRef();
  if (!isLoading) map.current = data;
  return { map: map.current, error, isLoading };
}

/** `DefectMap` describes the parameters. */
export function useMapState({ lastM, canPause, filters, isSnapshot, highlightedIds, ...shown }) {
  const state = address.value;
  const hasRange = (reel) => getAlongKeys(reel).some((key) => state[key]);
  const isPaused = Boolean(canPause && state.run && hasRange(state.reel));
  const { run, reel } = isPaused ? state : shown; // a paused map stays on its web when the line moves on
  const isFollowing = canPause && !isPaused;
  const parameters = { reel, ...pickKeys(state, [...(isFollowing ? [] : getAlongKeys(reel)), ...ACROSS_KEYS]) };
  const followedM = isFollowing && lastM ? Number(lastM) : undefined;
  const isLive = liveRun.value === run;
  const { map, error, isLoading } = useMap(
    { ...filters, ...parameters, run, class: state.class, last_m: followedM, highlight: highlightedIds },
    isLive && !isPaused && !isSnapshot ? REFRESH_INTERVAL_MS : undefined,
  );

  const [, setDraft] = useState();
  const { current: gesture } = useRef({ lastMs: -Infinity }); // `window` is ahead of the address during a gesture
  useEffect(() => () => clearTimeout(gesture.timer), []);
  if (!map) return { error, isLoading };

  const limits = getLimits(map, isLive ? followedM : 0);
  const stored = decodeWindow(parameters, limits);
  if (followedM) stored.along[0] = Math.max(stored.along[0], stored.along[1] - followedM);
  const getWindow = () => gesture.window ?? stored;
  const encode = (window, omitsFullLength) => ({
    ...NO_WINDOW,
    ...encodeWindow(window, limits, reel, { omitsFullLength }),
    run,
    reel,
  });

  function commitWindow() {
    const previousHref = location.hash;
    const changes = encode(gesture.window, !canPause);
    gesture.window = undefined;
    navigate(changes, { replace: gesture.hasHistoryEntry });
    gesture.hasHistoryEntry ||= location.hash !== previousHref;
    setDraft();
  }

  function move(motions, continuesDrag) {
    const isNewGesture = !continuesDrag && performance.now() - gesture.lastMs > GESTURE_TIMEOUT_MS;
    if (isNewGesture) gesture.hasHistoryEntry = false;
    gesture.lastMs = performance.now();
    gesture.window = moveWindow(getWindow(), getLimits(map), motions); // `limits` may extend past the web
    clearTimeout(gesture.timer);
    gesture.timer = setTimeout(commitWindow, isNewGesture ? 0 : COMMIT_DELAY_MS);
    setDraft(gesture.window);
  }

  function navigateNow(changes) {
    clearTimeout(gesture.timer);
    Object.assign(gesture, { window: undefined, lastMs: -Infinity });
    navigate(changes);
    setDraft();
  }

  const reset = () => navigateNow({ ...NO_WINDOW, ...(canPause && { run: null, reel: null }) });
  return {
    map,
    error,
    isLoading,
    isPaused,
    window: getWindow(),
    move,
    reset,
    togglePause: () => (isPaused ? reset() : navigateNow(encode(getWindow(), false))),
    /** Return the address of the defects in `window`, in meters into their reel if they are on one. */
    buildListHref(window) {
      const reels = map.reels.filter(({ from_m, to_m }) => from_m < window.along[1] && to_m > window.along[0]);
      const [onlyReel] = reels.length === 1 && state.view !== "browse" ? reels : [];
      const range = onlyReel && { along: [onlyReel.from_m, onlyReel.to_m], across: limits.across };
      const changes = range ? { ...encodeWindow(window, range, true), run, reel: onlyReel.reel } : encode(window, true);
      const kept = state.view === "browse" ? state : { class: state.class, ignored: false };
      return buildHref({ ...kept, ...changes, view: "browse" });
    },
  };
}
