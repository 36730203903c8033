// The header of every view: navigation, the line's state and its alarms.

import { address, buildHref } from "../address.js";
import { lineState } from "../line-state.js";
import { html } from "../preact.js";
import { Alarms } from "./alarms.js";
import { SignInDialog } from "./sign-in.js";

const VIEW_TITLES = { live: "Live", browse: "Browse", teach: "Teach", reels: "Reels" };

function Navigation() {
  const { view: currentView, run, reel } = address.value;
  const links = Object.entries(VIEW_TITLES).map(
    ([view, title]) =>
      html`<a href=${buildHref({ view, run, reel })} aria-current=${view === currentView ? "page" : null}>${title}</a>`,
  );
  return html`<nav>${links}</nav>`;
}

function LineState() {
  const [text, severity] = lineState.value;
  return html`<span id="state" class="badge ${severity}" role="status">${text}</span>`;
}

export const Header = () => html`
  <header id="header">
    <strong>linesim</strong>
    <${Navigation} />
    <${LineState} />
    <${Alarms} />
    <${SignInDialog} />
  </header>`;
