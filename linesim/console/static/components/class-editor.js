// The dialog that lists the classes, and renames, merges and deletes those that come from labels.

import { formatClass, labelClasses, NOT_A_DEFECT } from "../classes.js";
import { formatCount } from "../format.js";
import { editClass } from "../labeling.js";
import { html, useLayoutEffect, useRef, useState } from "../preact.js";
import { Notice, UndoButton } from "./label-panel.js";
import { ignoreDoubleClick, Modal } from "./modal.js";
import { ClassName } from "./tiles.js";

const OPERATIONS = {
  rename: {
    title: "Rename",
    renderField: ({ name }) =>
      html`<label>New name <input name="new_name" defaultValue=${name} maxlength="60" autocapitalize="none" required /></label>`,
    describeChange: ({ name, new_name }) => `Renamed ${name} to ${new_name}`,
  },
  merge: {
    title: "Merge",
    renderField: ({ name }) => html`
      <label>Merge into <select name="into" required>
        <option value="">Choose a class</option>
        ${labelClasses.value
          .filter((other) => other.name !== name)
          .map((other) => html`<option key=${other.name} value=${other.name}>${formatClass(other.name)}</option>`)}
      </select></label>`,
    describeChange: ({ name, into }) => `Merged ${name} into ${formatClass(into)}`,
  },
  delete: {
    title: "Delete",
    renderField: ({ label_count }) =>
      html`<span>This removes ${formatCount(label_count, "label")}. Defects that were tagged with it become unknown.</span>`,
    describeChange: ({ name }) => `Deleted the class ${name}`,
  },
};

function OperationForm({ item, action, onClose }) {
  const { title, renderField, describeChange } = OPERATIONS[action];
  const ref = useRef();
  const [{ isPending, error }, setState] = useState({});
  useLayoutEffect(() => ref.current.querySelector("input, select, [type=button]").focus(), []);

  function submitOperation(event) {
    event.preventDefault();
    if (isPending) return;
    const body = { name: item.name, ...Object.fromEntries(new FormData(ref.current)) };
    setState({ isPending: true });
    editClass(action, body, describeChange(body)).then(onClose, (error) => setState({ error }));
  }

  return html`
    <form ref=${ref} onSubmit=${submitOperation}>
      ${renderField(item)}
      <button class="primary" aria-disabled=${Boolean(isPending)}>${title} class</button>
      <button type="button" onClick=${onClose}>Cancel</button>
      <output class="error">${error?.message}</output>
    </form>`;
}

function ClassRow({ item }) {
  const [action, setAction] = useState(null);
  const buttons = Object.entries(OPERATIONS).map(
    ([key, { title }]) => html`
      <button key=${key} type="button" aria-expanded=${action === key} onClick=${ignoreDoubleClick(() => setAction(key))}>
        ${title}
      </button>`,
  );
  return html`
    <li>
      <${ClassName} name=${item.name} />
      <small>${formatCount(item.label_count, "label")}</small>
      ${item.editable ? html`<div class="actions">${buttons}</div>` : html`<small>${item.name === NOT_A_DEFECT ? "built in" : "class of a model"}</small>`}
      ${action && html`<${OperationForm} key=${action} item=${item} action=${action} onClose=${() => setAction(null)} />`}
    </li>`;
}

export function ClassEditor({ onClose }) {
  const items = labelClasses.value.toSorted((a, b) => b.editable - a.editable);
  return html`
    <${Modal} id="class-editor" aria-labelledby="class-editor-title" onClose=${onClose}>
      <header>
        <h2 id="class-editor-title">Classes</h2>
        <${UndoButton} />
        <button type="button" autofocus onClick=${onClose}>Close</button>
      </header>
      <${Notice} />
      <ul>${items.map((item) => html`<${ClassRow} key=${item.name} item=${item} />`)}</ul>
      <small>A class keeps its name if a model has it, or if a grade limit, a marking rule or an ignore list names it.</small>
    <//>`;
}
