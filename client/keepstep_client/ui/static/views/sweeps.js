// All sweeps.

import { use } from "../api.js";
import * as format from "../format.js";
import { html } from "../lit.js";
import { list } from "../parts/list.js";
import { phase } from "../parts/phase.js";
import { heading, progress, scope } from "../parts/pieces.js";
import { empty, once } from "../parts/states.js";

const pathOf = (sweep) => `sweeps/${sweep.namespace}/${sweep.name}`;

const COLUMNS = [
  {
    title: "Name",
    kind: "name",
    value: (each) => each.name,
    cell: (each) => html`<a href="/${pathOf(each)}">${each.name}</a>`,
  },
  {
    title: "Namespace",
    kind: "minor muted",
    value: (each) => each.namespace,
    cell: (each) => each.namespace,
  },
  { title: "Phase", value: (each) => each.phase, cell: (each) => phase(each.phase) },
  {
    title: "Trials ended",
    value: (each) => each.ended / each.total,
    cell: ({ ended, total }) =>
      html`<span class="meter"
        >${progress(ended, total || 1)}<span>${ended} <span class="muted">/ ${total}</span></span></span
      >`,
  },
  {
    title: "Best trial",
    cell: ({ namespace, best }) =>
      best ? html`<a href="/jobs/${namespace}/${best.job}">${best.job}</a>` : format.text(null),
  },
  {
    title: "Best value",
    kind: "number",
    value: (each) => each.best?.value,
    cell: (each) =>
      html`<span class="muted clipped">${each.objective}</span> ${format.number(each.best?.value)}`,
  },
  {
    title: "Age",
    kind: "number minor muted",
    value: (each) => -each.created,
    cell: (each) => format.age(each.created),
  },
];

export function sweeps() {
  return { title: "Sweeps", body: once(use("sweeps"), "the sweeps", listed) };
}

function listed(listing) {
  const { rows, namespace } = listing;
  const where = namespace ? `in the namespace ${namespace}` : "in all namespaces";
  const advice =
    "A sweep tries one script with many parameters. Start one with `keepstep sweep submit`.";
  const wordsOf = (each) => [`${each.namespace}/${each.name}`, each.phase];
  return html`${heading("Sweeps", { below: `${format.some(rows.length, "sweep")} ${where}` })}${scope(listing)}
  ${
    rows.length
      ? list("sweeps", COLUMNS, rows, { usualOrder: "Age", keyOf: pathOf, wordsOf })
      : html`<section class="card">${empty("There are no sweeps yet", advice)}</section>`
  }`;
}
