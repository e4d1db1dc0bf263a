// A job's workers, with each loss, pause, join and checkpoint, above its curves on the same axis.

import { choice, choose } from "../address.js";
import { chart } from "../charts/chart.js";
import { lineOf, lookOf } from "../charts/lines.js";
import { chosenMetrics, drawing, drawingButtons } from "../charts/options.js";
import { stepAxis, timeAxis, xOf } from "../charts/steps.js";
import * as format from "../format.js";
import { memo } from "../frames.js";
import { html, nothing, repeat } from "../lit.js";
import { icon } from "../parts/icons.js";
import { card, switches } from "../parts/pieces.js";
import { empty, loading, notice, stillLoading } from "../parts/states.js";
import { groupsOf } from "../subject.js";

const KINDS = ["loss", "failure", "change", "join", "checkpoint", "best"];

export function training(subject) {
  const { job, run, curves, objective } = subject;
  const timeline = job?.timeline;
  if (!timeline && !curves.size) return card("Training", noCurves(subject));
  const axis =
    timeline && choice("axis") !== "step"
      ? timeAxis(timeline)
      : stepAxis([...curves.values()], job?.step ?? run?.step ?? 0);
  const how = drawing(axis);
  const groups = groupsOf([...curves.keys()], objective);
  const { shown, buttons } = chosenMetrics([...groups.keys()]);
  const marks = [...eventMarks(timeline, axis), ...checkpointMarks(run, axis)];
  const shared = { x: xOf(axis), zoom: axis.zoom, pauses: pausesOf(subject, axis) };
  const curvesOf = (group) =>
    chart({
      ...shared,
      label: `The curve of ${group}`,
      height: shown.length > 2 ? 180 : 220,
      y: { isLog: how.isLog },
      lines: groups
        .get(group)
        .map((name, at) => lineOf(curves.get(name), { label: name, ...lookOf(at) }, how)),
      ...(!timeline && group === shown[0] && { marks, key: keyTo(marks, shared.pauses) }),
    });
  const onAxis = (kind) => choose({ axis: kind === "step" ? kind : null, from: null, to: null });
  const axes =
    timeline && curves.size
      ? switches("The axis", { time: "Time", step: "Step" }, axis.kind, onAxis)
      : nothing;
  const body = html`${run?.damage ? notice("warn", run.damage) : nothing}
    <div class="stack">
      ${timeline ? workers(job, axis, shared, marks) : nothing}${repeat(shown, (each) => each, curvesOf)}
    </div>
    ${curves.size ? [buttons, stillLoading([subject])] : noCurves(subject)}${forgotten(job, axis)}`;
  return card(
    "Training",
    body,
    html`<div class="tools">${drawingButtons(how, curves.size ? undefined : [])}${axes}</div>`,
  );
}

function workers({ timeline, wanted }, axis, shared, marks) {
  const points = memo(timeline.spans, [axis.kind], () => levelsOf(timeline, axis.kind));
  return chart({
    ...shared,
    label: "Workers that train",
    height: 168,
    headroom: 42,
    y: { isCount: true, range: [0, Math.max(wanted, ...points.ys)] },
    lines: [
      {
        label: "workers",
        colour: "workers",
        dash: [],
        width: 2,
        isLevel: true,
        ...points,
        values: points.ys,
      },
    ],
    marks,
    key: keyTo(marks, shared.pauses),
  });
}

function keyTo(marks, pauses) {
  const entry = (shape, meaning) => html`<span class="entry key">${shape}${meaning}</span>`;
  const kinds = KINDS.filter((kind) => marks.some((each) => each.icon === kind));
  return [
    kinds.map((kind) => entry(icon(kind), kind === "loss" ? "worker lost" : kind)),
    pauses.length ? entry(html`<i class="pause"></i>`, "pause") : nothing,
  ];
}

/** Each level holds until the next. No step is made in a pause, so only time has any at zero. */
function levelsOf({ start, spans, pauses }, kind) {
  const byTime = () => [
    [start, 0],
    ...spans.map((each) => [each.start, each.workers]),
    ...spans.slice(-1).map((each) => [each.end, each.workers]),
    ...pauses.flatMap((each) => [
      [each.start, 0],
      ...(each.start === spans.at(-1).end ? [[each.end, 0]] : []),
    ]),
  ];
  const byStep = () =>
    spans
      .filter((each) => each.kept_step > each.resumed_step)
      .flatMap((each) => [each.resumed_step, each.kept_step].map((step) => [step, each.workers]));
  const levels = new Map(kind === "time" ? byTime() : byStep());
  const sorted = [...levels].sort(([one], [other]) => one - other);
  return { xs: sorted.map(([x]) => x), ys: sorted.map(([, y]) => y) };
}

/** The store also knows from where the attempts resumed that status has forgotten. */
function pausesOf({ job, run }, axis) {
  const pauses = job?.timeline?.pauses ?? [];
  if (axis.kind === "time") return pauses.map((each) => [each.start, each.end]);
  const steps = [...pauses, ...(run?.resumed ?? [])].map((each) => each.step);
  return [...new Set(steps)].filter((step) => step !== null).map((step) => [step, step]);
}

function eventMarks(timeline, axis) {
  return (timeline?.events ?? []).map(({ kind, time, step, label, detail }) => ({
    x: axis.kind === "time" ? time : (step ?? undefined),
    lane: kind === "join" ? "lower" : "upper",
    icon: kind,
    label,
    title: `${format.second(time)}  ${detail}`,
  }));
}

function checkpointMarks(run, axis) {
  return (run?.checkpoints ?? []).map(({ step, time, isBest }) => ({
    x: axis.place(step) ?? time,
    lane: "floor",
    icon: isBest ? "best" : "checkpoint",
    title: `${isBest ? "The best checkpoint" : "A checkpoint"}, of step ${format.count(step)}`,
  }));
}

function forgotten(job, axis) {
  const from = job?.timeline?.spans[0]?.resumed_step;
  if (axis.kind !== "time" || !from) return nothing;
  const why =
    job.attempts[0].number > 1
      ? "Status keeps the times of only the last ten attempts"
      : "This job went on from an earlier one";
  return html`<p class="hint">
    ${why}, so this begins at step ${format.count(from)}. The step axis has all steps.
  </p>`;
}

function noCurves({ job, run, isLoading }) {
  if (isLoading) return loading("the curves");
  if (run?.damage) return empty("The curves cannot be read", run.damage);
  if (job && !job.timeline)
    return empty("The job has not started", "Its workers and curves will appear here when it does.");
  const when = job ? "with its first log" : "with the first checkpoint after that";
  return empty(
    "There are no curves",
    `They come from \`run.fit\` or \`run.log\` in a script with the library, ${when}.`,
  );
}
