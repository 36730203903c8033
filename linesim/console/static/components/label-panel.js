// The controls that label defects, with their keys. The Teach view and the defect dialog each have one.

import { labelClasses, NOT_A_DEFECT } from "../classes.js";
import { useShortcuts } from "../keyboard.js";
import { notice, undoLastChange, undoStack } from "../labeling.js";
import { html, useId, useRef } from "../preact.js";
import { ignoreDoubleClick } from "./modal.js";
import { ClassName } from "./tiles.js";

export const Notice = () => html`<output class="notice ${notice.value?.severity}">${notice.value?.text}</output>`;

export function UndoButton() {
  const entry = undoStack.value.at(-1);
  return html`
    <button type="button" aria-disabled=${!entry} title=${entry?.text} onClick=${ignoreDoubleClick(undoLastChange)}>
      Undo
    </button>`;
}

/**
 * `onLabel(label, isByKey)` applies `label`, which is null for a removal, and resolves to whether it was stored.
 * Without `hasTarget` the buttons look disabled. `onTyping` is called before a key moves the focus to the name field.
 */
export function LabelPanel({ onLabel, hasTarget = true, onTyping }) {
  const ref = useRef();
  const input = useRef();
  const listId = useId();
  const items = labelClasses.value.toSorted((a, b) => (b.name === NOT_A_DEFECT) - (a.name === NOT_A_DEFECT));

  useShortcuts(ref, {
    ...Object.fromEntries(items.filter(({ key }) => key).map(({ key, name }) => [key, () => onLabel(name, true)])),
    delete: () => onLabel(null, true),
    "ctrl+z": undoLastChange,
    "/": () => {
      onTyping?.();
      input.current.focus();
    },
  });

  async function submitName(event) {
    event.preventDefault();
    const field = input.current;
    const name = field.value;
    if ((await onLabel(name, false)) && field.value === name) field.value = "";
  }

  const buildButtonProperties = (label) => ({
    type: "button",
    "aria-disabled": !hasTarget,
    onClick: ignoreDoubleClick(() => onLabel(label, false)),
  });

  return html`
    <div class="label-panel" ref=${ref}>
      <div class="class-buttons" role="group" aria-label="Label as">
        ${items.map(
          ({ name, key }) => html`
            <button key=${name} aria-keyshortcuts=${key} ...${buildButtonProperties(name)}>
              <${ClassName} name=${name} />${key && html`<kbd aria-hidden="true">${key}</kbd>`}
            </button>`,
        )}
      </div>
      <form onSubmit=${submitName}>
        <input ref=${input} aria-label="Class name" placeholder="New class" list=${listId} maxlength="60"
          autocomplete="off" autocapitalize="none" required />
        <datalist id=${listId}>${items.map(({ name }) => html`<option key=${name} value=${name} />`)}</datalist>
        <button>Label</button>
      </form>
      <div class="actions"><button ...${buildButtonProperties(null)}>Remove label</button><${UndoButton} /></div>
      <${Notice} />
    </div>`;
}
