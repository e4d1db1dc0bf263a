// Above a chart: each line's name, and its value under the pointer, or else its last one in view.

import * as format from "../format.js";
import { html, nothing } from "../lit.js";
import { lastUpTo } from "./lines.js";

// A line is read from this share of the chart beyond its ends.
const REACH = 0.03;

export function legend({ title, key, x }, lines, pointer) {
  const readings = lines.map((line) => [line, indexIn(line, pointer, x.range)]);
  const distance = ([line, at]) => Math.abs(line.xs[at] - pointer);
  const [nearest, at] =
    readings
      .filter(([line, index]) => line.steps && index >= 0)
      .sort((a, b) => distance(a) - distance(b))[0] ?? [];
  const step = nearest ? `step ${format.count(nearest.steps[at])}` : "";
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

/** -1 where the line has not begun, or has ended. */
function indexIn({ xs, isLevel }, pointer, range) {
  const before = lastUpTo(xs, pointer ?? range[1]);
  if (pointer === undefined || isLevel) return before;
  const reach = (range[1] - range[0]) * REACH;
  if (pointer < xs[0] - reach || pointer > xs.at(-1) + reach) return -1;
  return before + 1 < xs.length && (before < 0 || xs[before + 1] - pointer < pointer - xs[before])
    ? before + 1
    : before;
}
