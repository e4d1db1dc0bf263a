// A job's attempts, the newest first, each with what ended it and what that cost.

import * as format from "../format.js";
import { html, nothing } from "../lit.js";
import { icon } from "../parts/icons.js";
import { card } from "../parts/pieces.js";
import { table } from "../parts/table.js";

const ran = ({ start, end }) => (end && start ? format.duration(end - start) : format.age(start));
const steps = ({ resumedStep, lastStep }) =>
  lastStep && `${format.count(resumedStep ?? 0)} to ${format.count(lastStep)}`;

const COLUMNS = [
  { title: "#", kind: "number", cell: (each) => each.number },
  { title: "Started", kind: "minor", cell: (each) => format.moment(each.start) },
  { title: "Ran", kind: "number lesser", cell: ran },
  { title: "Workers", kind: "number lesser", cell: (each) => format.count(each.workers) },
  { title: "Steps", kind: "number lesser", cell: (each) => format.text(steps(each)) },
  { title: "Lost", kind: "number", cell: (each) => format.count(each.lostSteps) },
  { title: "Pause", kind: "number", cell: (each) => format.pause(each.pause) },
  { title: "End", kind: "wraps", cell: ending },
];

export function attempts({ attempts, timeline, uses }) {
  if (!attempts.length) return nothing;
  // The timeline knows more of the attempt that trains than status does.
  const spanOf = ({ number }) => timeline?.spans.find((each) => each.attempt === number);
  const rows = attempts.map((each) => ({ ...each, lastStep: spanOf(each)?.last_step ?? each.lastStep }));
  const account = Object.entries(uses).map(([name, seconds]) => `${name} ${format.duration(seconds)}`);
  const title = attempts[0].number > 1 ? `The last ${attempts.length} attempts` : "Attempts";
  return card(
    title,
    table("Attempts", COLUMNS, rows.toReversed()),
    html`<span class="hint">${account.join(" · ")}</span>`,
  );
}

function ending({ start, end, cause, kind, message }) {
  if (cause) return html`${icon(kind)} <strong>${cause}</strong> <span class="muted">${message}</span>`;
  return end
    ? html`<span class="good">${icon("done")}</span> Finished`
    : html`<span class="muted">${start ? "Under way" : "Not started"}</span>`;
}
