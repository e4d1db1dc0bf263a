// What the user can choose about curves, and the buttons for it.

import { choice, choices, choose, toggle } from "../address.js";
import { html, nothing } from "../lit.js";

// So many charts are shown unasked.
const USUAL_CHARTS = 3;
const SWITCHES = { smooth: "Smooth", log: "Log scale" };

export const drawing = (axis) => ({
  axis,
  isLog: choice("log") !== null,
  isSmooth: choice("smooth") !== null,
});

export function drawingButtons({ axis }, names = Object.keys(SWITCHES)) {
  const button = (name) => {
    const isOn = choice(name) !== null;
    return html`<button aria-pressed=${isOn} @click=${() => choose({ [name]: isOn ? null : 1 })}>
      ${SWITCHES[name]}
    </button>`;
  };
  const zoom = axis.zoom.isZoomed
    ? html`<button @click=${() => axis.zoom.to(null)}>Show all</button>`
    : html`<span class="hint">Drag to zoom</span>`;
  return [zoom, names.map(button)];
}

/** Which of the names have a chart, and the buttons that change that. */
export function chosenMetrics(names, usual = USUAL_CHARTS) {
  const chosen = names.filter((each) => choices("metric").includes(each));
  const shown = chosen.length ? chosen : names.slice(0, usual);
  const button = (name) => {
    const isOn = shown.includes(name);
    const isOnly = isOn && shown.length === 1;
    return html`<button aria-pressed=${isOn} @click=${() => isOnly || toggle("metric", name, shown)}>
      ${name}
    </button>`;
  };
  const buttons = html`<div class="chips" role="group" aria-label="Metrics">${names.map(button)}</div>`;
  return { shown, buttons: names.length > 1 ? buttons : nothing };
}
