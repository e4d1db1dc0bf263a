// A table of many rows, which can be searched and sorted. Only one page of them is drawn.

import { choice, choose } from "../address.js";
import { count } from "../format.js";
import { html, live, nothing } from "../lit.js";
import { empty } from "./states.js";
import { chosenOrder, sorted, table } from "./table.js";

const PAGE_ROWS = 50;

/** A row is found if each of the search's words is somewhere in `wordsOf(row)`. */
export function list(noun, columns, rows, { usualOrder, wordsOf, keyOf, tools }) {
  const search = choice("q") ?? "";
  const words = search.toLowerCase().split(/\s+/);
  const found = rows.filter((row) => {
    const text = wordsOf(row).join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const order = chosenOrder(usualOrder);
  const pages = Math.ceil(found.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(Number.parseInt(choice("page")) || 1, pages));
  const shown = sorted(found, columns, order).slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS);
  return html`<div class="tools">
      <input
        type="search"
        aria-label="Search ${noun}"
        placeholder="Search ${noun}"
        .value=${live(search)}
        @input=${(event) => choose({ q: event.target.value, page: null }, { gradually: true })}
      />
      ${tools}
    </div>
    <section class="card flush">
      ${
        found.length
          ? table(noun, columns, shown, { order, keyOf })
          : empty(`No ${noun} match`, "Search for fewer or shorter words.")
      }
      ${pages > 1 ? pager(page, pages, found.length) : nothing}
    </section>`;
}

function pager(page, pages, rows) {
  const turn = (to, name) =>
    html`<button ?disabled=${to < 1 || to > pages} @click=${() => choose({ page: to })}>${name}</button>`;
  const [first, last] = [(page - 1) * PAGE_ROWS + 1, Math.min(page * PAGE_ROWS, rows)];
  return html`<nav class="pager" aria-label="Pages">
    <span>${count(first)} to ${count(last)} of ${count(rows)}</span
    >${turn(page - 1, "Previous")}${turn(page + 1, "Next")}
  </nav>`;
}
