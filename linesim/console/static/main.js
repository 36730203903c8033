// The entry point: renders the view that the address names.

import { address } from "./address.js";
import { ConflictDialog } from "./components/conflict-dialog.js";
import { DefectDialog } from "./components/defect-dialog.js";
import { Header } from "./components/header.js";
import { html, render } from "./preact.js";
import { BrowseView } from "./views/browse.js";
import { LiveView } from "./views/live.js";
import { ReelsView } from "./views/reels.js";
import { TeachView } from "./views/teach.js";

const VIEWS = new Map(Object.entries({ live: LiveView, browse: BrowseView, teach: TeachView, reels: ReelsView }));

function Console() {
  const { view, defect } = address.value;
  return html`
    <${Header} />
    <${VIEWS.get(view) ?? LiveView} />
    ${defect && html`<${DefectDialog} id=${defect} />`}
    <${ConflictDialog} />`;
}

render(html`<${Console} />`, document.body);
