// What the user can choose about curves, and the buttons for it.

import { choice, choices, choose, toggle } from "../address.js";
import { html, nothing } from "../lit.js";

// So many charts are shown unasked.
const USUAL_CHARTS = 3;

export const drawing = (axis) => ({ axis, isLog: choice("log") !== null, isSmooth: choice("smooth") !== null });

export function drawingButtons({ axis, isLog, isSmooth }, { canSmooth = true } = {}) {
  const button = (name, label, isOn) =>
    html`<button aria-pressed=${isOn} @click=${() => choose({ [name]: isOn ? null : 1 })}>${label}</button>`;
  return html`${axis.zoom.isZoomed
    ? html`<button @click=${() => axis.zoom.to(null)}>Show all</button>`
    : html`<span class="hint">Drag to zoom</span>`}
  ${canSmooth ? button("smooth", "Smooth", isSmooth) : nothing}${button("log", "Log scale", isLog)}`;
}

/** Which of the names have a chart, and the buttons that change that. */
export function chosenMetrics(names, usual = USUAL_CHARTS) {
  const chosen = names.filter((each) => choices("metric").includes(each));
  const shown = chosen.length ? chosen : names.slice(0, usual);
  const button = (name) => {
    const isOn = shown.includes(name);
    const isOnly = isOn && shown.length === 1;
    return html`<button aria-pressed=${isOn} @click=${() => isOnly || toggle("metric", name, shown)}>${name}</button>`;
  };
  const buttons = html`<div class="chips" role="group" aria-label="Metrics">${names.map(button)}</div>`;
  return { shown, buttons: names.length > 1 ? buttons : nothing };
}
