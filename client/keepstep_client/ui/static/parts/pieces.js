// Small things that several views have.

import { count, percent } from "../format.js";
import { html, nothing } from "../lit.js";
import { notice } from "./states.js";

export function heading(title, { above, beside, below } = {}) {
  return html`<div class="heading">
    ${above ? html`<p class="above">${above}</p>` : nothing}
    <div class="title">
      <h1>${title}</h1>
      ${beside}
    </div>
    ${below ? html`<p class="below">${below}</p>` : nothing}
  </div>`;
}

export function card(title, body, tools = nothing) {
  return html`<section class="card" aria-label=${title}>
    <header>
      <h2>${title}</h2>
      ${tools}
    </header>
    ${body}
  </section>`;
}

/** Each is `[name, value, remark]`. */
export function figures(entries) {
  const figure = ([name, value, remark]) =>
    html`<div>
      <dt>${name}</dt>
      <dd>${value}</dd>
      <dd class="remark">${remark}</dd>
    </div>`;
  return html`<dl class="figures">${entries.map(figure)}</dl>`;
}

export function progress(done, total) {
  const share = Math.min(1, done / total);
  return html`<progress
    value=${share}
    title="${percent(share)}: ${count(done)} of ${count(total)}"
  ></progress>`;
}

/** Several buttons of which one is pressed. `options` has their names by their values. */
export function switches(label, options, current, onChoice) {
  const button = ([value, name]) =>
    html`<button aria-pressed=${value === current} @click=${() => onChoice(value)}>${name}</button>`;
  return html`<div class="switches" role="group" aria-label=${label}>
    ${Object.entries(options).map(button)}
  </div>`;
}

export function copyable(label, command) {
  const copy = async ({ currentTarget: button }) => {
    getSelection().selectAllChildren(button.previousElementSibling);
    await navigator.clipboard.writeText(command);
    button.classList.add("has-copied");
  };
  const forget = (event) => event.target.classList.remove("has-copied");
  return html`<div class="copyable" role="group" aria-label=${label}>
    <span>${label}</span><code>${command}</code><button @click=${copy} @blur=${forget}>Copy</button>
  </div>`;
}

/** For a list of the cluster's. */
export function scope({ namespace, refused }) {
  if (!refused) return nothing;
  const words = html`You may not list all namespaces, so this is only <strong>${namespace}</strong>. For
    another, start <code>keepstep ui -n NAMESPACE</code>.`;
  return notice("muted", words);
}
