// A table. A column has a `title` and a `cell`, perhaps a `kind` for its look, and a `value` to sort it by.

import { choice, choose } from "../address.js";
import { text } from "../format.js";
import { html, nothing, repeat } from "../lit.js";
import { icon } from "./icons.js";

const { compare } = new Intl.Collator("en", { numeric: true });

/** `order` is the title of the column by which the rows are sorted, with a minus if that is descending. */
export function table(label, columns, rows, { order, keyOf = (_, at) => at } = {}) {
  const cells = (row) => columns.map((each) => html`<td class=${each.kind ?? ""}>${each.cell(row)}</td>`);
  return html`<div class="scrolls">
    <table aria-label=${label}>
      <thead>
        <tr>
          ${columns.map((each) => heading(each, order))}
        </tr>
      </thead>
      <tbody>
        ${repeat(
          rows,
          keyOf,
          (row) =>
            html`<tr>
              ${cells(row)}
            </tr>`,
        )}
      </tbody>
    </table>
  </div>`;
}

/** For a cell whose text may be long, and may differ from its neighbour's only at its end. */
export const whole = (value) => html`<span class="whole">${text(value)}</span>`;

export const chosenOrder = (usual) => choice("sort") ?? usual;

/** What is unknown or NaN comes last, whichever way. */
export function sorted(rows, columns, order) {
  const { value } = columns.find((each) => each.value && directionOf(each, order)) ?? {};
  if (!value) return rows;
  const sign = order.startsWith("-") ? -1 : 1;
  const isUnknown = (each) => each == null || Number.isNaN(each);
  const difference = (one, other) =>
    typeof one === "number" && typeof other === "number" ? one - other : compare(one, other);
  return rows
    .map((row) => [value(row), row])
    .sort(([one], [other]) => isUnknown(one) - isUnknown(other) || sign * difference(one, other) || 0)
    .map(([, row]) => row);
}

function directionOf({ title }, order) {
  return order === title ? "ascending" : order === `-${title}` ? "descending" : undefined;
}

function heading(column, order) {
  const { title, kind = "", value } = column;
  if (!value) return html`<th scope="col" class=${kind}>${title}</th>`;
  const direction = directionOf(column, order);
  const sort = () => choose({ sort: direction === "ascending" ? `-${title}` : title, page: null });
  return html`<th scope="col" class=${kind} aria-sort=${direction ?? nothing}>
    <button class="sort" @click=${sort}>
      ${title}${direction && icon(direction === "ascending" ? "up" : "down")}
    </button>
  </th>`;
}
