// All jobs.

import { choice, choose } from "../address.js";
import { use } from "../api.js";
import * as format from "../format.js";
import { html } from "../lit.js";
import { list } from "../parts/list.js";
import { phase } from "../parts/phase.js";
import { compareButton, picks } from "../parts/picking.js";
import { heading, progress, scope } from "../parts/pieces.js";
import { empty, once } from "../parts/states.js";

const PHASES = ["Running", "Restarting", "Pending", "Suspended", "Failed", "Succeeded"];

const pathOf = (job) => `jobs/${job.namespace}/${job.name}`;
const shareOf = (job) => (job.totalSteps ? job.step / job.totalSteps : null);

const COLUMNS = [
  {
    title: "Name",
    kind: "name",
    value: (job) => job.name,
    cell: (job) => html`<a href="/${pathOf(job)}">${job.name}</a>`,
  },
  { title: "Namespace", kind: "minor muted", value: (job) => job.namespace, cell: (job) => job.namespace },
  { title: "Phase", value: (job) => PHASES.indexOf(job.phase), cell: (job) => phase(job.phase) },
  { title: "Progress", value: shareOf, cell: progressOf },
  {
    title: "Time left",
    kind: "number",
    value: (job) => job.secondsLeft,
    cell: (job) => format.duration(job.secondsLeft),
  },
  {
    title: "Workers",
    kind: "number",
    value: (job) => Number.parseInt(job.workers),
    cell: (job) => job.workers,
  },
  {
    title: "Goodput",
    kind: "number",
    value: (job) => job.goodput,
    cell: (job) => format.percent(job.goodput),
  },
  {
    title: "Last metric",
    kind: "number",
    value: (job) => job.metric && Number(job.metric.value),
    cell: metricOf,
  },
  { title: "Restarts", kind: "number minor", value: (job) => job.restarts, cell: (job) => job.restarts },
  {
    title: "Age",
    kind: "number minor muted",
    value: (job) => -job.created,
    cell: (job) => format.age(job.created),
  },
];

export function jobs() {
  return { title: "Jobs", body: once(use("jobs"), "the jobs", listed) };
}

function listed(listing) {
  const { rows, namespace } = listing;
  const where = namespace ? `in the namespace ${namespace}` : "in all namespaces";
  const top = html`${heading("Jobs", { below: `${format.some(rows.length, "job")} ${where}` })}${scope(listing)}`;
  if (!rows.length) {
    const advice = "Start one with `keepstep submit train.py --image IMAGE`. It will appear here by itself.";
    return html`${top}
      <section class="card">${empty("There are no jobs yet", advice)}</section>`;
  }
  const only = choice("phase");
  return html`${top}${list(
    "jobs",
    [picks(pathOf, (job) => job.name), ...COLUMNS],
    rows.filter((job) => !only || job.phase === only),
    {
      usualOrder: "Age",
      keyOf: pathOf,
      wordsOf: (job) => [`${job.namespace}/${job.name}`, job.phase, job.sweep],
      tools: html`${phaseButtons(rows, only)}${compareButton()}`,
    },
  )}`;
}

function phaseButtons(rows, only) {
  const button = (name) => {
    const count = rows.filter((job) => job.phase === name).length;
    const press = () => choose({ phase: name === only ? null : name, page: null });
    return count || name === only
      ? html`<button aria-pressed=${name === only} @click=${press}>
          ${phase(name)} ${format.count(count)}
        </button>`
      : "";
  };
  return html`<div class="chips" role="group" aria-label="Only one phase">${PHASES.map(button)}</div>`;
}

function progressOf({ step, totalSteps }) {
  if (!totalSteps) return format.count(step);
  return html`<span class="meter"
    >${progress(step, totalSteps)}
    <span>${format.count(step)} <span class="muted">/ ${format.count(totalSteps)}</span></span></span
  >`;
}

function metricOf({ metric }) {
  return metric
    ? html`<span class="muted clipped">${metric.name}</span> ${format.number(metric.value)}`
    : format.text(null);
}
