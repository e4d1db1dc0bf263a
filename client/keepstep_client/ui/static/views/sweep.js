// One sweep: its trials' curves, the objective against each parameter, and the leaderboard.

import { use } from "../api.js";
import { chart } from "../charts/chart.js";
import { lineOf, lookOf } from "../charts/lines.js";
import { drawing, drawingButtons } from "../charts/options.js";
import { stepAxis, xOf } from "../charts/steps.js";
import * as format from "../format.js";
import { html, nothing } from "../lit.js";
import { phase } from "../parts/phase.js";
import { compareButton, picks } from "../parts/picking.js";
import { card, figures, heading, progress } from "../parts/pieces.js";
import { blocked, empty, notice, once, prose } from "../parts/states.js";
import { chosenOrder, sorted, table, whole } from "../parts/table.js";
import { againstParameters } from "./effects.js";

// So many of the best trials have a look of their own.
const LEADERS = 4;
const OTHERS = { colour: "faint", dash: [], width: 1 };

export function sweep(namespace, name) {
  const gone = {
    title: `There is no sweep ${name} in ${namespace}`,
    advice:
      "It was deleted, or never existed. Its trials' checkpoints stay: `keepstep ui NAME-1` opens those of its first trial.",
  };
  return {
    title: name,
    body: once(use(`sweeps/${namespace}/${name}`), name, (data) =>
      data.gone ? blocked(gone) : present(data),
    ),
  };
}

function present(sweep) {
  const { namespace, best, ended, total, objective } = sweep;
  const trials = sweep.trials.map((each, at) => ({
    ...each,
    rank: at + 1,
    path: `jobs/${namespace}/${each.job}`,
  }));
  const above = html`<a href="/sweeps">Sweeps</a> / ${namespace}`;
  const entries = [
    ["Trials ended", html`${ended} <small>of ${total}</small>`, progress(ended, total || 1)],
    [
      `Best ${objective}`,
      format.number(best?.value),
      sweep.goal === "Maximize" ? "Higher is better" : "Lower is better",
    ],
    ["Best trial", best ? html`<a href="/jobs/${namespace}/${best.job}">${best.job}</a>` : format.text(null)],
    ["Method", sweep.method, format.some(sweep.space.length, "parameter")],
  ];
  return html`${heading(sweep.name, { above, beside: phase(sweep.phase), below: sweep.message })}
  ${sweep.notes.map((each) => notice("warn", prose(each)))}${figures(entries)}
  ${
    trials.length
      ? [curves(sweep, trials), againstParameters(sweep, trials), leaderboard(sweep, trials)]
      : card("Trials", empty("No trial has begun", "Each will appear here when it does."))
  }`;
}

function curves({ objective, curveRange }, trials) {
  const title = `${objective} by step`;
  const drawn = trials.filter((each) => each.curve.steps.length);
  if (!drawn.length)
    return card(title, empty("There are no curves yet", `No trial has logged ${objective}.`));
  const axis = stepAxis(drawn.map((each) => each.curve));
  const how = drawing(axis);
  const lookFor = ({ rank }) => (rank <= LEADERS ? { ...lookOf(rank - 1), tag: String(rank) } : OTHERS);
  const spec = {
    label: `The trials' curves of ${objective}`,
    height: 280,
    x: xOf(axis),
    y: { isLog: how.isLog, range: how.isLog ? null : curveRange },
    zoom: axis.zoom,
    readsNearest: true,
    // The best is drawn last, so on top.
    lines: drawn.map((each) => lineOf(each.curve, { label: each.job, ...lookFor(each) }, how)).reverse(),
  };
  const cut =
    curveRange && !how.isLog ? "The worst values lie outside this chart, and the log scale shows them. " : "";
  const body = html`${chart(spec)}
    <p class="hint">
      ${cut}The leaderboard has each trial's best value. To see every step of some, tick them there and compare.
    </p>`;
  return card(title, body, html`<div class="tools">${drawingButtons(how, ["log"])}</div>`);
}

function leaderboard({ objective, space }, trials) {
  const parameter = ({ name }) => ({
    title: name,
    value: ({ parameters }) =>
      Number.isNaN(Number(parameters[name])) ? parameters[name] : Number(parameters[name]),
    cell: (each) => whole(each.parameters[name]),
  });
  const hasRemark = (each) => ["Failed", "Succeeded"].includes(each.state) && each.message;
  const columns = [
    picks(
      (each) => each.path,
      (each) => each.job,
    ),
    { title: "Rank", kind: "number narrow", value: (each) => each.rank, cell: (each) => each.rank },
    {
      title: "Trial",
      kind: "name",
      value: (each) => each.job,
      cell: (each) => html`<a href="/${each.path}">${each.job}</a>`,
    },
    {
      title: objective,
      kind: "number",
      value: (each) => each.value && Number(each.value),
      cell: (each) => format.number(each.value, 5),
    },
    {
      title: "State",
      value: (each) => each.state,
      cell: (each) => html`<span title=${each.message ?? nothing}>${phase(each.state)}</span>`,
    },
    { title: "Step", kind: "number", value: (each) => each.step, cell: (each) => format.count(each.step) },
    ...space.map(parameter),
    ...(trials.some(hasRemark)
      ? [{ title: "Remark", kind: "wraps muted", cell: (each) => hasRemark(each) || "" }]
      : []),
  ];
  const order = chosenOrder("Rank");
  return card(
    "Leaderboard",
    table("Leaderboard", columns, sorted(trials, columns, order), { order, keyOf: (each) => each.job }),
    compareButton(),
  );
}
