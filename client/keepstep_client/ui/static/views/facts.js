// What jobs and runs both have: whether they are exact, and their parameters.

import { html, nothing } from "../lit.js";
import { icon } from "../parts/icons.js";
import { card } from "../parts/pieces.js";
import { notice, prose } from "../parts/states.js";

export function exactFigure(exact, whenUnknown) {
  if (exact?.holds == null) return ["Exact", "Unknown", exact?.why ?? whenUnknown];
  return exact.holds
    ? ["Exact", html`<span class="good">${icon("done")} Yes</span>`, "As if never interrupted"]
    : ["Exact", html`<span class="warn">${icon("warning")} No</span>`, "The reason is above"];
}

export function inexactNotice(exact) {
  if (exact?.holds !== false) return nothing;
  return notice(
    "warn",
    html`<strong>The result may differ from an uninterrupted run's.</strong> ${prose(exact.why)}`,
  );
}

export function parameters({ facts }) {
  const pairs = facts.flatMap((each) => Object.entries(each ?? {}));
  const pair = ([name, value]) =>
    html`<div>
      <dt>${name}</dt>
      <dd>${value}</dd>
    </div>`;
  return pairs.length ? card("Parameters", html`<dl class="pairs">${pairs.map(pair)}</dl>`) : nothing;
}
