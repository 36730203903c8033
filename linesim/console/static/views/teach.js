// The Teach view. A page's tiles keep their positions until it is left, so a label never moves another defect
// under the pointer or the focus.

import { address, navigate } from "../address.js";
import { buildUrl, useResource } from "../api.js";
import { classes, formatClass } from "../classes.js";
import { ClassEditor } from "../components/class-editor.js";
import { LabelPanel } from "../components/label-panel.js";
import { focusTile, getFocusedId, ReviewGrid } from "../components/review-grid.js";
import { formatCount, formatNumber } from "../format.js";
import { acknowledgeLabels, hasLabel, labelDefects, pendingIds, showNotice, storedIds } from "../labeling.js";
import { html, useLayoutEffect, useRef, useState } from "../preact.js";

const PAGE_SIZE = 60;
const COUNT_INTERVAL_MS = 3000;

/** Return the current records of the defects that first matched `query`, the cursor `next` and the current `total`. */
function useFixedPage(query) {
  const [page, setPage] = useState();
  const listUrl = buildUrl("defects", { ...query, limit: page ? 1 : PAGE_SIZE });
  const list = useResource(listUrl, { intervalMs: COUNT_INTERVAL_MS });
  const current = useResource(page ? buildUrl("labels", { id: page.defects.map(({ id }) => id) }) : null);
  useLayoutEffect(() => {
    if (page || !list.data?.defects.length) return;
    acknowledgeLabels(list.data.defects);
    setPage(list.data);
  }, [list.data]);
  useLayoutEffect(() => acknowledgeLabels(current.data?.filter(({ label }) => !label) ?? []), [current.data]);
  return {
    defects: current.data ?? page?.defects ?? [],
    next: page?.next,
    total: (list.data ?? page)?.total,
    error: list.error ?? current.error,
  };
}

function QueueSelect() {
  const isByPointer = useRef(false);
  const { labeled, class: selectedNames } = address.value;
  const names = [...new Set([...classes.value.map(({ name }) => name), ...selectedNames])].sort();

  function changeQueue({ target }) {
    const [, kind, name] = target.value.match(/^(\w+):?(.*)/);
    navigate({ class: name, labeled: kind === "labeled" ? true : null, cursor: null });
    if (isByPointer.current) target.blur(); // so that the keys label
  }

  function recordDevice({ type }) {
    isByPointer.current = type === "pointerdown";
  }

  return html`
    <select id="queue-class" aria-label="Defects to show" onChange=${changeQueue}
      value=${selectedNames.length ? `class:${selectedNames[0]}` : labeled ? "labeled" : "doubtful"}
      onPointerDown=${recordDevice} onKeyDown=${recordDevice}>
      <option value="doubtful">unknown and low confidence</option>
      <option value="labeled">labeled</option>
      ${names.map((name) => html`<option key=${name} value="class:${name}">all ${formatClass(name)}</option>`)}
    </select>`;
}

function describeLearning({ has_model, missing_label_count }) {
  if (has_model) return "One label changes the tags of very similar defects. Give a new class at least 4.";
  return missing_label_count
    ? `Tagging starts when two classes have two labels each. It needs ${formatCount(missing_label_count, "more label")}.`
    : "There are enough labels for tagging. More make it more accurate.";
}

function LearningHint() {
  const { data } = useResource(buildUrl("learning"));
  return html`<p id="learning" class=${data?.missing_label_count ? "warning" : ""}>${data && describeLearning(data)}</p>`;
}

const Shortcuts = () => html`
  <p class="shortcuts">
    <span><kbd>Space</kbd> select</span> <span><kbd>A</kbd> all</span> <span><kbd>Esc</kbd> none</span>
    <span><kbd>Enter</kbd> open</span> <span><kbd>/</kbd> type a class</span> <span><kbd>Del</kbd> remove label</span>
    <span><kbd>Ctrl+Z</kbd> undo</span>
  </p>`;

function ReviewPage({ query, onNewest, onEditClasses }) {
  const { defects, next, total, error } = useFixedPage(query);
  const [selection, setSelection] = useState([]);
  const omitPendingIds = (ids) => ids.filter((id) => !pendingIds.value.includes(id));
  const selectedIds = omitPendingIds(selection);

  useLayoutEffect(() => storedIds.subscribe((ids) => setSelection((old) => old.filter((id) => !ids.includes(id)))), []);
  useLayoutEffect(() => {
    if (defects.length && document.activeElement.matches("body, nav a")) focusTile(defects[0].id);
  }, [defects.length > 0]);

  /** A label applies to the selection. Without one, a key applies to the focused tile unless that replaces a label. */
  function applyLabel(label, isByKey) {
    const ids = omitPendingIds(selection);
    const isImplicit = isByKey && !ids.length;
    const targets = defects.filter(({ id }) => (isImplicit ? id === getFocusedId() : ids.includes(id)));
    if (!targets.length) return showNotice("Select the defects first");
    if (label === null) {
      const labeledIds = targets.filter(hasLabel).map(({ id }) => id);
      return labeledIds.length ? labelDefects(labeledIds, null) : showNotice("There is no label to remove");
    }
    if (isImplicit && hasLabel(targets[0])) return showNotice("This defect has a label. Select it to change that.");
    const laterDefects = defects.slice(defects.indexOf(targets.at(-1)) + 1);
    const nextDefect = laterDefects.find((defect) => !hasLabel(defect)) ?? targets.at(-1);
    focusTile(nextDefect.id, { preventScroll: !isByKey });
    return labelDefects(
      targets.map(({ id }) => id),
      label,
    );
  }

  function selectFocusedTile() {
    if (!selectedIds.length && getFocusedId()) setSelection([getFocusedId()]);
  }

  const countText = query.doubtful ? `${formatCount(total, "defect")} to review` : formatCount(total, "defect");
  return html`
    <aside class="card">
      <h2>Label as <button type="button" onClick=${onEditClasses}>Edit classes</button></h2>
      <${LabelPanel} onLabel=${applyLabel} hasTarget=${selectedIds.length > 0} onTyping=${selectFocusedTile} />
      <${LearningHint} />
    </aside>
    <div class="toolbar">
      <h2 id="queue-count">${total === undefined ? "Loading…" : countText}</h2>
      <button type="button" onClick=${() => setSelection(selectedIds.length ? [] : defects.map(({ id }) => id))}>
        ${selectedIds.length ? `Deselect ${formatNumber(selectedIds.length)}` : "Select all"}
      </button>
      <button type="button" onClick=${onNewest}>Newest</button>
      <button type="button" disabled=${!next} onClick=${() => navigate({ cursor: next })}>Older</button>
    </div>
    <section>
      ${error && html`<p class="error" role="alert">${error.message}</p>`}
      <${ReviewGrid} defects=${defects} selectedIds=${selectedIds} onSelect=${setSelection} />
    </section>`;
}

export function TeachView() {
  const { class: names, labeled, cursor } = address.value;
  const [loadCount, setLoadCount] = useState(0);
  const [isEditing, setIsEditing] = useState(false);
  const query = { class: names, labeled, doubtful: names.length || labeled ? null : true, cursor };

  function showNewest() {
    navigate({ cursor: null });
    setLoadCount(loadCount + 1);
  }

  return html`
    <main id="teach">
      <${QueueSelect} />
      <${ReviewPage} key=${JSON.stringify([query, loadCount])} query=${query} onNewest=${showNewest}
        onEditClasses=${() => setIsEditing(true)} />
      <${Shortcuts} />
      ${isEditing && html`<${ClassEditor} onClose=${() => setIsEditing(false)} />`}
    </main>`;
}
