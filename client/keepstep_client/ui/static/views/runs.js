// The runs that the command was started with.

import { use } from "../api.js";
import { some } from "../format.js";
import { html } from "../lit.js";
import { list } from "../parts/list.js";
import { compareButton, picks } from "../parts/picking.js";
import { heading } from "../parts/pieces.js";
import { empty, once } from "../parts/states.js";

const pathOf = (run) => `runs/${encodeURIComponent(run.name)}`;

const COLUMNS = [
  {
    title: "Name",
    kind: "name",
    value: (run) => run.name,
    cell: (run) => html`<a href="/${pathOf(run)}">${run.name}</a>`,
  },
  { title: "Place", kind: "wraps muted", value: (run) => run.place, cell: (run) => run.place },
];

export function runs() {
  return { title: "Runs", body: once(use("runs"), "the runs", listed) };
}

function listed({ rows }) {
  if (!rows.length)
    return empty(
      "The runs are gone",
      "Their folders were deleted or moved. A new run there will appear by itself.",
    );
  const options = {
    usualOrder: "Name",
    keyOf: pathOf,
    wordsOf: (run) => [run.place],
    tools: compareButton(),
  };
  return html`${heading("Runs", { below: some(rows.length, "run") })}
  ${list("runs", [picks(pathOf, (run) => run.name), ...COLUMNS], rows, options)}`;
}
