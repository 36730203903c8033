// A form that sends a command to the line, and shows the result or the error next to its fields.

import { sendJson } from "../api.js";
import { formatNumber } from "../format.js";
import { html, useRef, useState } from "../preact.js";

export const formatCommandPosition = ({ reel, reel_md_m }) => `reel ${reel}, ${formatNumber(reel_md_m, 1)} m`;

/** Return the fields of `form` that are not empty. A field with `data-json` holds JSON. */
function readValues(form) {
  const readValue = ({ type, value, dataset }) =>
    type === "number" ? Number(value) : "json" in dataset ? JSON.parse(value) : value;
  const fields = [...form.elements].filter((field) => field.name && field.value);
  return Object.fromEntries(fields.map((field) => [field.name, readValue(field)]));
}

/**
 * Submit to `/api/line/{action}`, or to the action in the clicked button's `data-action`.
 *
 * An invalid field shows its `data-rule`. `onSuccess(response, values)` may return a message, and
 * `note` is shown while there is none. A submission is ignored while another is pending.
 */
export function CommandForm({ id, action, onSuccess, note, children }) {
  const [result, setResult] = useState();
  const isPending = useRef(false);

  async function submitCommand(event) {
    event.preventDefault();
    const form = event.currentTarget;
    const invalidField = form.querySelector(":invalid");
    if (invalidField) {
      invalidField.focus();
      setResult({ text: invalidField.dataset.rule, severity: "error" });
    } else if (!isPending.current) {
      isPending.current = true;
      const [path, values] = [event.submitter?.dataset.action ?? action, readValues(form)];
      try {
        setResult({ text: onSuccess(await sendJson("POST", `line/${path}`, values), values, path) });
      } catch ({ message }) {
        setResult({ text: message[0].toUpperCase() + message.slice(1), severity: "error" });
      }
      isPending.current = false;
    }
  }
  return html`
    <form id=${id} class="command" noValidate onSubmit=${submitCommand}>
      <div class="toolbar">${children}</div>
      <output class=${result?.severity}>${result?.text ?? note}</output>
    </form>`;
}
