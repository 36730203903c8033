// Asks whether to replace the labels that another operator has given in the meantime.

import { formatClass } from "../classes.js";
import { formatCount } from "../format.js";
import { conflict } from "../labeling.js";
import { html } from "../preact.js";
import { ignoreDoubleClick, Modal } from "./modal.js";
import { buildCropUrl, ClassName } from "./tiles.js";

export function ConflictDialog() {
  if (!conflict.value) return null;
  const { labels, label, otherCount, resolve } = conflict.value;
  const entries = Object.entries(labels);
  const choose = (choice) => ignoreDoubleClick(() => resolve(choice));
  return html`
    <${Modal} id="conflict" role="alertdialog" aria-labelledby="conflict-title" onClose=${() => resolve("cancel")}>
      <h2 id="conflict-title">Another operator has labeled ${formatCount(entries.length, "defect")}</h2>
      <div class="tiles">
        ${entries.map(
          ([id, name]) => html`
            <div key=${id} class="tile"><img src=${buildCropUrl(id, 256)} alt="" /><b><${ClassName} name=${name} /></b></div>`,
        )}
      </div>
      <p>
        Nothing has been changed yet.
        ${otherCount > 0 && ` Both choices apply your change to the other ${formatCount(otherCount, "defect")}.`}
      </p>
      <div class="actions">
        <button type="button" class="primary" autofocus onClick=${choose("keep")}>Keep theirs</button>
        <button type="button" onClick=${choose("replace")}>
          ${label === null ? "Remove theirs" : `Replace with ${formatClass(label)}`}
        </button>
        <button type="button" onClick=${choose("cancel")}>Cancel</button>
      </div>
    <//>`;
}
