// Each meaning has a shape of its own, so that none rests on its colour.

import { html } from "../lit.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";
const FILLED = {
  loss: "M2 3h12L8 14z",
  join: "M2 13h12L8 2z",
  change: "M3.5 3.5h9v9h-9z",
  checkpoint: "M8 2l6 6-6 6-6-6z",
  best: "M8 .5l2.2 4.9 5.3.6-3.9 3.6 1 5.3L8 12.2l-4.6 2.7 1-5.3L.5 6l5.3-.6z",
  trial: "M8 3.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 1 0 0-9",
  running: "M4 2.5l9.5 5.5L4 13.5z",
  theme: "M8 1a7 7 0 1 0 0 14A7 7 0 0 0 8 1m0 1.5a5.5 5.5 0 0 1 0 11z",
};
const DRAWN = {
  failure: "M3.5 3.5l9 9m0-9l-9 9",
  done: "M2.5 8.5l3.75 3.75L13.5 4",
  waiting: `${RING}M8 4.75V8l2.25 1.5`,
  paused: "M5.5 3v10m5-10v10",
  again: "M13.25 8a5.25 5.25 0 1 1-1.8-3.95M12 1.5v3H9",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3m0 2v.01",
  note: `${RING}M8 7.5V11m0-6v.01`,
  open: "M8 4a4 4 0 1 0 0 8a4 4 0 1 0 0-8",
  up: "M4 10l4-4 4 4",
  down: "M4 6l4 4 4-4",
};

export function icon(name) {
  return html`<svg
    class="icon ${name} ${name in FILLED ? "filled" : ""}"
    viewBox="0 0 16 16"
    aria-hidden="true"
  >
    <path d=${FILLED[name] ?? DRAWN[name]} />
  </svg>`;
}
