// Several jobs or runs: their curves in one chart, beside the parameters in which they differ.

import { choices, withChoices } from "../address.js";
import { chart } from "../charts/chart.js";
import { swatch } from "../charts/legend.js";
import { lineOf, lookOf } from "../charts/lines.js";
import { chosenMetrics, drawing, drawingButtons } from "../charts/options.js";
import { stepAxis, xOf } from "../charts/steps.js";
import { html, nothing, repeat } from "../lit.js";
import { phase } from "../parts/phase.js";
import { card, heading } from "../parts/pieces.js";
import { empty, loading, notice, stillLoading, trouble } from "../parts/states.js";
import { table, whole } from "../parts/table.js";
import { groupsOf, MOST_COMPARED, useSubject } from "../subject.js";

const SUBJECT = /^(jobs\/[-.a-z0-9]+|runs)\/[^/?#]+$/;

export function compare() {
  const paths = [...new Set(choices("of"))].filter((each) => SUBJECT.test(each));
  if (!paths.length)
    return {
      title: "Compare",
      body: empty("There is nothing to compare", "Tick some rows of the list, and press Compare."),
    };
  const found = paths.slice(0, MOST_COMPARED).map(useSubject);
  const hasNamesake = (own) => found.some((each) => each !== own && each.name === own.name);
  const subjects = found.map((each, at) => ({
    ...each,
    name: hasNamesake(each) ? each.path.replace("jobs/", "") : each.name,
    tag: "ABCDEFGH"[at],
    look: lookOf(at),
  }));
  const above = html`<a href=${withChoices({ of: paths }, "/")}
    >${paths[0].startsWith("jobs") ? "Jobs" : "Runs"}</a
  >`;
  const body = html`${heading("Compare", { above })}
    ${paths.length > MOST_COMPARED ? notice("muted", `Only the first ${MOST_COMPARED} are shown.`) : nothing}${troubles(subjects)}
    <div class="beside">${curves(subjects)}${differences(subjects)}</div>`;
  return { title: `Compare ${subjects.map((each) => each.name).join(", ")}`, body };
}

/** Each once, since a cluster that cannot be reached is so for all. */
function troubles(subjects) {
  const problemOf = ({ live, stored }) => live.problem ?? stored.problem;
  const byDetail = Map.groupBy(subjects.filter(problemOf), (each) => problemOf(each).detail);
  return [...byDetail.values()].map((hit) =>
    trouble(
      problemOf(hit[0]),
      `The curves of ${hit.map((each) => each.name).join(", ")} are missing or incomplete.`,
    ),
  );
}

function curves(subjects) {
  const all = new Set(subjects.flatMap((each) => [...each.curves.keys()]));
  if (!all.size) {
    return card(
      "Curves",
      subjects.some((each) => each.isLoading)
        ? loading("the curves")
        : empty("There are no curves", "None of these has logged a metric yet."),
    );
  }
  const objective = subjects.find((each) => all.has(each.objective))?.objective;
  const names = new Set([objective ?? [], [...groupsOf([...all], objective).values()]].flat(2));
  const { shown, buttons } = chosenMetrics([...names], 2);
  const axis = stepAxis(subjects.flatMap((each) => [...each.curves.values()]));
  const how = drawing(axis);
  const chartOf = (name) =>
    chart({
      title: name,
      label: `The curves of ${name}`,
      height: shown.length > 1 ? 250 : 380,
      x: xOf(axis),
      y: { isLog: how.isLog },
      zoom: axis.zoom,
      lines: subjects
        .filter((each) => each.curves.has(name))
        .map((each) => lineOf(each.curves.get(name), { label: each.name, tag: each.tag, ...each.look }, how)),
    });
  const body = html`<div class="stack">${repeat(shown, (each) => each, chartOf)}</div>
    ${buttons}${stillLoading(subjects)}`;
  return card("Curves by step", body, html`<div class="tools">${drawingButtons(how)}</div>`);
}

/** A column for each name in that set of facts whose value differs, among those that know the set. */
function differing(subjects, set) {
  const valueOf = ({ facts }, name) => new Map(Object.entries(facts[set] ?? {})).get(name);
  const known = subjects.filter((each) => each.facts[set]);
  return [...new Set(known.flatMap((each) => Object.keys(each.facts[set])))]
    .sort()
    .filter((name) => new Set(known.map((each) => valueOf(each, name))).size > 1)
    .map((name) => ({ title: name, cell: (each) => whole(valueOf(each, name)) }));
}

function differences(subjects) {
  const known = subjects.filter((each) => each.facts[0]);
  const columns = subjects[0].facts.flatMap((_, set) => differing(subjects, set));
  const name = ({ look, tag, path, name, job, live }) =>
    html`<span class="entry">${swatch(look)}<b>${tag}</b><a href="/${path}">${name}</a></span>
      <div class="remark">${job ? phase(job.phase) : live.data?.gone ? phase("Deleted") : nothing}</div>`;
  const body = html`${table("Differences", [{ title: "Name", cell: name }, ...columns], subjects)}
  ${columns.length || known.length < 2 ? nothing : html`<p class="hint">They have the same parameters.</p>`}`;
  return card("How they differ", body);
}
