// Ticking some rows of a table, to compare them.

import { choices, toggle, withChoices } from "../address.js";
import { html, live } from "../lit.js";
import { MOST_COMPARED } from "../subject.js";

export const comparison = (paths) => withChoices({ of: paths }, "/compare");

/** A column. `pathOf` gives a row's address without its first slash. */
export function picks(pathOf, nameOf) {
  const picked = choices("of");
  const cell = (row) => {
    const isPicked = picked.includes(pathOf(row));
    return html`<input
      type="checkbox"
      aria-label="Compare ${nameOf(row)}"
      .checked=${live(isPicked)}
      ?disabled=${!isPicked && picked.length >= MOST_COMPARED}
      @change=${() => toggle("of", pathOf(row))}
    />`;
  };
  return { title: html`<span class="unseen">Compare</span>`, kind: "pick", cell };
}

export function compareButton() {
  const picked = choices("of");
  if (!picked.length) return html`<span class="hint">Tick rows to compare them</span>`;
  return html`<a class="button primary" href=${comparison(picked)}>Compare ${picked.length}</a>`;
}
