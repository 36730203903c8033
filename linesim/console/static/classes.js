// The defect classes with their keys and colors.

import { buildUrl, dataVersion, sendRequest } from "./api.js";
import { computed, effect, signal } from "./preact.js";

const RETRY_INTERVAL_MS = 2000;
export const NOT_A_DEFECT = "not_a_defect";
export const UNKNOWN = "unknown";
const NON_LABEL_NAMES = [UNKNOWN, "unclassified"];

/** The records of `/api/classes`. */
export const classes = signal([]);

/** The classes that a label can have. */
export const labelClasses = computed(() => classes.value.filter(({ name }) => !NON_LABEL_NAMES.includes(name)));

export const getClassName = (defect) => defect.label ?? defect.class;

export const getClassColor = (name) => classes.value.find((item) => item.name === name)?.colour ?? "#8b95a3";

export const formatClass = (name) => (name === NOT_A_DEFECT ? "not a defect" : name);

effect(() => {
  dataVersion.value;
  const controller = new AbortController();
  async function readClasses() {
    try {
      classes.value = await sendRequest(buildUrl("classes"), { signal: controller.signal });
    } catch {
      if (!controller.signal.aborted) setTimeout(readClasses, RETRY_INTERVAL_MS); // the header reports the failure
    }
  }
  readClasses();
  return () => controller.abort();
});
