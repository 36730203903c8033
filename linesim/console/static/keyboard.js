// Keyboard shortcuts.

import { useLayoutEffect } from "./preact.js";

/**
 * Call `handlers[key]` for a key press, where `key` is in lower case: "a", "arrowleft", "ctrl+z".
 *
 * They are inactive in a text field or a list box, and while a dialog covers the element `ref`.
 */
export function useShortcuts(ref, handlers) {
  useLayoutEffect(() => {
    function handleKey(event) {
      const isCovered = [...document.querySelectorAll("dialog[open]")].some((dialog) => !dialog.contains(ref.current));
      if (isCovered || event.altKey || event.target.matches("input:not([type=checkbox]), select, textarea")) return;
      const key = (event.ctrlKey || event.metaKey ? "ctrl+" : "") + event.key.toLowerCase();
      if (!Object.hasOwn(handlers, key)) return;
      event.preventDefault();
      if (!event.repeat || key.startsWith("arrow")) handlers[key](event);
    }
    document.addEventListener("keydown", handleKey);
    return () => document.removeEventListener("keydown", handleKey);
  });
}
