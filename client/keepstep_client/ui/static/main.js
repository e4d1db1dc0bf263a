// Which view an address has, and the frame around it.

import { path } from "./address.js";
import { dropUnused, use } from "./api.js";
import { drawWith, redraw } from "./frames.js";
import { html, keyed, render } from "./lit.js";
import { icon } from "./parts/icons.js";
import { empty, once } from "./parts/states.js";
import { otherTheme, switchTheme } from "./theme.js";
import { compare } from "./views/compare.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { run } from "./views/run.js";
import { runs } from "./views/runs.js";
import { sweep } from "./views/sweep.js";
import { sweeps } from "./views/sweeps.js";

// By what the server shows. A view takes the parts of the path in brackets, and returns `{title, body}`.
const VIEWS = {
  cluster: [
    [/^\/$/, jobs],
    [/^\/jobs\/([^/]+)\/([^/]+)(?:\/(logs))?$/, job],
    [/^\/sweeps$/, sweeps],
    [/^\/sweeps\/([^/]+)\/([^/]+)$/, sweep],
    [/^\/compare$/, compare],
  ],
  runs: [
    [/^\/$/, runs],
    [/^\/runs\/([^/]+)$/, run],
    [/^\/compare$/, compare],
  ],
};
const SECTIONS = { cluster: { "/": "Jobs", "/sweeps": "Sweeps" }, runs: { "/": "Runs" } };
// Ages go on, also when no document changes.
const CLOCK_MS = 5000;

let shownPath = path();

function drawPage() {
  const about = use("about");
  const { title, body } = about.data ? viewOf(about.data.shows) : { body: once(about, "the page") };
  document.title = title ? `${title} · Keepstep` : "Keepstep";
  render(
    html`${header(about.data)}
      <main tabindex="-1">${keyed(path(), body)}</main>`,
    document.body,
  );
  dropUnused();
  if (shownPath !== path()) {
    shownPath = path();
    document.querySelector("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

function viewOf(shows) {
  const [pattern, view] = VIEWS[shows].find(([each]) => each.test(path())) ?? [];
  if (view) return view(...path().match(pattern).slice(1));
  const why =
    shows === "runs"
      ? "This page was started for runs. For a cluster's jobs, start `keepstep ui` alone."
      : "";
  return {
    title: "No such view",
    body: empty("There is no view at this address", why || "Choose one at the top."),
  };
}

function header({ shows, context } = {}) {
  const here = path().startsWith("/sweeps") ? "/sweeps" : "/";
  const link = ([to, name]) => html`<a href=${to} aria-current=${to === here && "page"}>${name}</a>`;
  const label = `Switch to the ${otherTheme()} theme`;
  return html`<header class="top">
    <span class="brand"><img src="/static/icon.svg" alt="" width="22" height="22" />Keepstep</span>
    <nav class="tabs" aria-label="Sections">${Object.entries(SECTIONS[shows] ?? {}).map(link)}</nav>
    <span class="context" title="kubectl's context">${context}</span>
    <button class="quiet" aria-label=${label} title=${label} @click=${switchTheme}>${icon("theme")}</button>
  </header>`;
}

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target === search) return;
  event.preventDefault();
  search.focus();
});
setInterval(redraw, CLOCK_MS);
drawWith(drawPage);
