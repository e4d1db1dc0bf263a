// The checkpoints that are stored, the newest first, and the command that gets the chosen one.

import { choice, choose } from "../address.js";
import * as format from "../format.js";
import { html, live, nothing } from "../lit.js";
import { icon } from "../parts/icons.js";
import { card, copyable } from "../parts/pieces.js";
import { empty } from "../parts/states.js";
import { table } from "../parts/table.js";

const COLUMNS = [
  { title: "Step", kind: "number", cell: (each) => format.count(each.step) },
  { title: "Saved", kind: "minor", cell: (each) => format.moment(each.time) },
  { title: "Size", kind: "number lesser", cell: (each) => format.bytes(each.size) },
  {
    title: "Score",
    kind: "number",
    cell: ({ score }) => html`<span class="muted">${score?.name}</span> ${format.number(score?.value)}`,
  },
  {
    title: "Remarks",
    kind: "wraps",
    cell: ({ isBest, remarks }) =>
      html`${isBest ? html`${icon("best")} <strong>Best</strong> ` : nothing}${remarks.join(", ")}`,
  },
];

export function checkpoints({ run }) {
  if (!run) return nothing;
  const all = run.checkpoints;
  if (!all.length)
    return card("Checkpoints", empty("There are no checkpoints", "Each appears here once it is stored."));
  const chosen =
    all.find((each) => each.id === choice("checkpoint")) ?? all.find((each) => each.isBest) ?? all.at(-1);
  const radio = (each) =>
    html`<input
      type="radio"
      name="checkpoint"
      aria-label="Checkpoint ${each.id}"
      .checked=${live(each === chosen)}
      @change=${() => choose({ checkpoint: each.id })}
    />`;
  const columns = [
    { title: html`<span class="unseen">Choose</span>`, kind: "pick", cell: radio },
    ...COLUMNS,
  ];
  const body = html`<div class="limited">
      ${table("Checkpoints", columns, all.toReversed(), { keyOf: (each) => each.id })}
    </div>
    ${copyable(chosen.isBest ? "Get the best" : `Get step ${format.count(chosen.step)}`, chosen.command)}
    ${run.modelCommand ? copyable("Get the model", run.modelCommand) : nothing}`;
  return card(
    "Checkpoints",
    body,
    html`<span class="hint place">${format.count(all.length)} in ${run.place}</span>`,
  );
}
