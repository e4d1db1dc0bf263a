// One job: how it stands, and then its training or its logs.

import { use } from "../api.js";
import * as format from "../format.js";
import { html, nothing } from "../lit.js";
import { phase } from "../parts/phase.js";
import { figures, heading, progress } from "../parts/pieces.js";
import { blocked, loading, notice, once, prose, trouble } from "../parts/states.js";
import { useSubject } from "../subject.js";
import { attempts } from "./attempts.js";
import { checkpoints } from "./checkpoints.js";
import { training } from "./training.js";
import { exactFigure, inexactNotice, parameters } from "./facts.js";
import { logs } from "./logs.js";
import { storedRun } from "./run.js";

export function job(namespace, name, tab) {
  const path = `jobs/${namespace}/${name}`;
  const show = (data) => (data.gone ? gone(useSubject(path), namespace) : present(data, path, tab));
  return { title: tab ? `Logs of ${name}` : name, body: once(use(path), name, show) };
}

function present(job, path, tab) {
  const sweep = job.sweep
    ? html` / <a href="/sweeps/${job.namespace}/${job.sweep}">${job.sweep}</a>`
    : nothing;
  const above = html`<a href="/">Jobs</a> / ${job.namespace}${sweep}`;
  return html`${heading(job.name, { above, beside: phase(job.phase), below: job.message })}
    <nav class="tabs" aria-label="About the job">
      <a href="/${path}" aria-current=${!tab && "page"}>Overview</a>
      <a href="/${path}/logs" aria-current=${Boolean(tab) && "page"}>Logs</a>
    </nav>
    ${tab ? logs(job, path) : overview(useSubject(path))}`;
}

function overview(subject) {
  const { job, stored, live } = subject;
  const consequence =
    "So there are no checkpoints here, and the curves have only the few points that the job reports.";
  const unreadable = stored.problem &&
    !live.problem && { ...stored.problem, title: "The job's store cannot be read" };
  return html`${fixes(job)}${inexactNotice(job.exact)}
  ${job.shortage ? notice("muted", prose(job.shortage)) : nothing}
  ${job.warnings.map((each) => notice("warn", prose(each)))}${job.notes.map((each) => notice("muted", prose(each)))}
  ${unreadable ? trouble(unreadable, stored.data ? "Its checkpoints may be out of date." : consequence) : nothing}
  ${figures(figuresOf(job))}${training(subject)}${attempts(job)}${checkpoints(subject)}${parameters(subject)}`;
}

function figuresOf(job) {
  const { step, totalSteps, uses, metric } = job;
  const total = Object.values(uses).reduce((sum, each) => sum + each, 0);
  const ofAll = totalSteps ? html` <small>of ${format.count(totalSteps)}</small>` : nothing;
  const lost = job.attempts.reduce((sum, each) => sum + (each.lostSteps ?? 0), 0);
  const inTheLast = job.attempts[0]?.number > 1 ? ` in the last ${job.attempts.length - 1}` : "";
  return [
    ["Step", html`${format.count(step)}${ofAll}`, totalSteps ? progress(step, totalSteps) : ""],
    [
      "Time left",
      format.duration(job.secondsLeft),
      job.pace && `${format.number(job.pace, 3)} steps a second`,
    ],
    [metric?.name ?? "Last metric", format.number(metric?.value), metric && "Last value"],
    ["Workers", job.workers, job.fewest && `Elastic, ${job.fewest} at least`],
    [
      "Restarts",
      job.restarts,
      job.restarts && step !== null ? `${format.some(lost, "step")} lost${inTheLast}` : "",
    ],
    ["Goodput", format.percent(job.goodput), total ? `of ${format.duration(total)}` : ""],
    exactFigure(job.exact, "Known once a script with the library trains"),
  ];
}

function fixes({ fixes, lastWords, phase }) {
  if (!fixes.length) return nothing;
  const words = html`<strong>Likely fix.</strong> ${prose(fixes.join(" "))}
    ${lastWords ? html`<pre aria-label="The end of the failed script's output">${lastWords}</pre>` : nothing}`;
  return notice(phase === "Failed" ? "bad" : "warn", words);
}

/** A run outlives its job. */
function gone(subject, namespace) {
  const { name, run, stored } = subject;
  if (run) {
    const above = html`<a href="/">Jobs</a> / ${namespace}`;
    return html`${heading(name, { above, beside: phase("Deleted"), below: run.place })}
    ${notice("muted", "This job was deleted. Its checkpoints and curves are still in the store, and shown here.")}
    ${storedRun(subject)}`;
  }
  if (!stored.problem) return loading(`what is left of ${name}`);
  return blocked({
    title: `There is no job ${name} in ${namespace}`,
    detail: stored.problem.detail,
    advice:
      "It was deleted, or never existed. Deleting a job keeps its checkpoints: `keepstep ui URL` opens a run by its URL.",
  });
}
