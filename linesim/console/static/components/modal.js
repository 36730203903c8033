// A modal dialog that is open while it is rendered. Closing it returns the focus to its earlier element.

import { html, useLayoutEffect, useRef } from "../preact.js";

/** `onClose` is called for Escape and for a click outside the dialog, and should stop rendering it. */
export function Modal({ onClose, children, ...attributes }) {
  const ref = useRef();
  const isPressedOutside = useRef(false); // false after a drag that starts inside, such as a text selection
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog.showModal();
    return () => dialog.close();
  }, []);

  function handlePointerDown({ x, y, target }) {
    const { left, right, top, bottom } = ref.current.getBoundingClientRect();
    isPressedOutside.current = target === ref.current && (x < left || x > right || y < top || y > bottom);
  }

  function handleClick({ target, detail }) {
    if (target === ref.current && isPressedOutside.current && detail === 1) onClose();
  }

  function handleCancel(event) {
    event.preventDefault();
    onClose();
  }

  return html`
    <dialog ref=${ref} onCancel=${handleCancel} onPointerDown=${handlePointerDown} onClick=${handleClick}
      ...${attributes}>${children}</dialog>`;
}

/** Return a click handler that calls `action` once for a double click. */
export const ignoreDoubleClick = (action) => (event) => event.detail > 1 || action();
