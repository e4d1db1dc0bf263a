// Above a chart: each line's name, and its value under the pointer, or else its last one in view.

import * as format from "../format.js";
import { html, nothing } from "../lit.js";
import { lastUpTo } from "./lines.js";

export function legend({ title, key, x }, lines, pointer) {
  const readings = lines.map((line) => [line, indexIn(line, pointer, x.range)]);
  const [first, at] = readings.find(([line, index]) => line.steps && index >= 0) ?? [];
  const step = first ? `step ${format.count(first.steps[at])}` : "";
  const time = x.kind === "time" ? format.second(pointer) : "";
  return html`${title ? html`<h3>${title}</h3>` : nothing}${readings.map(entry)}${key}
    <span class="position">${pointer === undefined ? "" : [step, time].filter(Boolean).join(" · ")}</span>`;
}

export function swatch({ colour, dash }) {
  return html`<svg class="swatch" viewBox="0 0 24 4" aria-hidden="true" .style=${`color: var(--${colour})`}>
    <path d="M0 2h24" stroke-dasharray=${dash.join(" ") || nothing} />
  </svg>`;
}

function entry([line, at]) {
  return html`<span class="entry">
    ${swatch(line)}${line.tag ? html`<b>${line.tag}</b>` : nothing}<span class="name">${line.label}</span>
    <span class="value">${format.number(line.values[at])}</span>
  </span>`;
}

function indexIn({ xs, isLevel }, pointer, range) {
  const before = lastUpTo(xs, pointer ?? range[1]);
  if (pointer === undefined || isLevel) return before;
  return before + 1 < xs.length && (before < 0 || xs[before + 1] - pointer < pointer - xs[before]) ? before + 1 : before;
}
