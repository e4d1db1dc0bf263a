// What stands in for a view that is loading, empty or in trouble. Each says what to do.

import { html, nothing } from "../lit.js";
import { icon } from "./icons.js";

/** What `show` makes of a document's data, once there is some. */
export function once({ data, problem }, what, show) {
  if (data)
    return html`${problem ? trouble(problem, "What you see may be out of date.") : nothing}${show(data)}`;
  return problem ? blocked(problem) : loading(what);
}

export function loading(what) {
  return html`<div class="state loading" role="status">
    <h2>Loading ${what}…</h2>
    <p class="late">This takes longer than usual. If no answer comes within a minute, the page says why.</p>
  </div>`;
}

/** Beneath curves that have only the job's own few points so far. */
export function stillLoading(subjects) {
  const names = subjects.filter((each) => each.isLoading).map((each) => each.name);
  return names.length
    ? html`<p class="hint" role="status">Loading every step of ${names.join(", ")}…</p>`
    : nothing;
}

export function empty(title, advice) {
  return html`<div class="state" role="status">
    <h2>${title}</h2>
    <p>${prose(advice)}</p>
  </div>`;
}

export function blocked({ title, detail, advice }) {
  return html`<div class="state" role="alert">
    ${icon("warning")}
    <h2>${title}</h2>
    ${detail ? html`<p class="detail">${detail}</p>` : nothing}
    <p>${prose(advice)}</p>
  </div>`;
}

export function trouble({ title, detail, advice }, consequence) {
  const words = html`<strong>${title}.</strong> ${consequence} ${prose(advice)}
    ${detail ? html`<span class="detail">${detail}</span>` : nothing}`;
  return notice("warn", words);
}

export function notice(tone, words) {
  return html`<div class="notice ${tone}" role=${tone === "muted" ? "note" : "alert"}>
    ${icon(tone === "muted" ? "note" : "warning")}
    <div>${words}</div>
  </div>`;
}

/** Keepstep's messages put commands between backticks. */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? html`<code>${part}</code>` : part));
}
