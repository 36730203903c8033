// The Browse view: filters the archived defects, and lists them or ranks them by similarity to an image.

import { address, buildHref, navigate } from "../address.js";
import { buildUrl, dataVersion, useResource } from "../api.js";
import { CONFIDENCE_KEYS, FilterBar, SIZE_KEYS } from "../components/filter-bar.js";
import { DefectMap } from "../components/map.js";
import { ACROSS_KEYS, getAlongKeys, pickKeys } from "../components/map-window.js";
import { Tiles } from "../components/tiles.js";
import { formatCount, formatNumber } from "../format.js";
import { computed, html, useRef, useState } from "../preact.js";
import { status } from "../stream.js";

const PAGE_SIZE = 60;
const SEARCH_RESULT_COUNT = 36;
const MAX_UPLOAD_BYTES = 20e6;
const IMAGE_SUFFIXES = ".png,.tif,.tiff,.btf,.bmp,.jpg,.jpeg,.jfif,.gif";

const currentRun = computed(() => status.value?.run);

function ImageButton({ onChoose }) {
  const input = useRef();
  function chooseFile({ target }) {
    if (target.files.length) onChoose(target.files[0]);
    target.value = ""; // so that the same file can be chosen again
  }
  return html`
    <button type="button" class="primary" onClick=${() => input.current.click()}>Search by image…</button>
    <input ref=${input} type="file" accept=${IMAGE_SUFFIXES} hidden onChange=${chooseFile} />`;
}

/** `cursors` are those of the pages up to `page`, which is undefined while it loads. */
function Pager({ cursors, page }) {
  const showPage = (pageCursors) => navigate({ cursors: pageCursors.join() });
  const skippedCount = cursors.length * PAGE_SIZE;
  const rangeText =
    page?.total > PAGE_SIZE &&
    `${formatNumber(skippedCount + 1)} to ${formatNumber(skippedCount + page.defects.length)}`;
  return html`
    <div class="pager">
      <small>${rangeText}</small>
      <button type="button" aria-disabled=${!cursors.length} onClick=${() => showPage(cursors.slice(0, -1))}>Newer</button>
      <button type="button" aria-disabled=${!page?.next} onClick=${() => page?.next && showPage([...cursors, page.next])}>Older</button>
    </div>`;
}

function Results({ title, defects, error, reel, children }) {
  return html`
    <section class="results" aria-busy=${!defects && !error}>
      <div class="results-bar"><h2>${title}</h2>${children}</div>
      ${error && html`<p class="error" role="alert">${error.message}</p>`}
      ${defects?.length === 0 && html`<p><small>No defect matches these filters.</small></p>`}
      ${defects && html`<${Tiles} defects=${defects} reel=${reel} />`}
    </section>`;
}

function useImageSearch(image, query) {
  const isTooLarge = image?.size > MAX_UPLOAD_BYTES;
  const url = image && !isTooLarge ? buildUrl("search", { ...query, top: SEARCH_RESULT_COUNT }) : null;
  const result = useResource(url, { body: image });
  return isTooLarge
    ? { error: new Error(`The image is over ${MAX_UPLOAD_BYTES / 1e6} MB. Crop it to the defect.`) }
    : result;
}

function DefectBrowser({ runs }) {
  const state = address.value;
  const run = state.all_runs ? undefined : (state.run ?? currentRun.value ?? runs[0].run);
  const reel = run && state.reel;
  const filters = pickKeys(state, ["ignored", ...SIZE_KEYS, ...CONFIDENCE_KEYS]);
  const query = { run, reel, ...filters, ...pickKeys(state, ["class", ...getAlongKeys(reel), ...ACROSS_KEYS]) };
  const cursors = state.cursors?.split(",") ?? [];
  const [image, setImage] = useState();
  const list = useResource(image ? null : buildUrl("defects", { ...query, cursor: cursors.at(-1), limit: PAGE_SIZE }));
  const search = useImageSearch(image, query);
  const map = html`
    <section class="card browse-map">
      <${DefectMap} run=${run} reel=${reel} isSnapshot filters=${{ ...filters, with_ignored: !state.ignored }}
        highlightedIds=${search.data?.map(({ id }) => id)} />
    </section>`;
  const imageButton = html`<${ImageButton} onChoose=${setImage} />`;
  const results = image
    ? html`
      <${Results} title="Most similar to ${image.name}" defects=${search.data} error=${search.error} reel=${reel}>
        ${imageButton}
        <button type="button" onClick=${() => setImage()}>End search</button>
      <//>`
    : html`
      <${Results} title=${list.data ? formatCount(list.data.total, "defect") : "Defects"}
        defects=${list.data?.defects} error=${list.error} reel=${reel}>
        ${imageButton}
        <${Pager} cursors=${cursors} page=${list.data} />
      <//>`;
  return html`
    <${FilterBar} runs=${runs} run=${run} reel=${reel}>
      <a class="button" href=${buildHref({ view: "browse", run: state.run })}>Clear filters</a>
      <button type="button" onClick=${() => dataVersion.value++}>Refresh</button>
    <//>
    ${run && map}
    ${results}`;
}

export function BrowseView() {
  const { data: runs, error } = useResource(buildUrl("runs"));
  const hasRun = currentRun.value || runs?.length; // the defects need not wait for the list of runs
  const notice = error
    ? html`<p class="error" role="alert">${error.message}</p>`
    : runs && html`<p>The archive holds no run yet.</p>`;
  return html`<main id="browse">${hasRun ? html`<${DefectBrowser} runs=${runs ?? []} />` : notice}</main>`;
}
