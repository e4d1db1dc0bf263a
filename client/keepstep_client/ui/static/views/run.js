// One run, of which only what it has stored is known.

import * as format from "../format.js";
import { html } from "../lit.js";
import { figures, heading } from "../parts/pieces.js";
import { once } from "../parts/states.js";
import { groupsOf, useSubject } from "../subject.js";
import { checkpoints } from "./checkpoints.js";
import { training } from "./training.js";
import { exactFigure, inexactNotice, parameters } from "./facts.js";

export function run(name) {
  const subject = useSubject(`runs/${name}`);
  const show = ({ place }) =>
    html`${heading(subject.name, { above: html`<a href="/">Runs</a>`, below: place })}${storedRun(subject)}`;
  return { title: subject.name, body: once(subject.stored, subject.name, show) };
}

export function storedRun(subject) {
  const { run, curves, objective } = subject;
  const saved = run.checkpoints.at(-1)?.time;
  const best = run.checkpoints.find((each) => each.isBest);
  const metric = curves.has(objective) ? objective : [...groupsOf([...curves.keys()]).values()][0]?.[0];
  const entries = [
    ["Step", format.count(run.step), saved ? `Saved ${format.age(saved)} ago` : "Nothing is saved yet"],
    [metric ?? "Last metric", format.number(curves.get(metric)?.values.at(-1)), metric && "Last value"],
    [
      "Best",
      format.number(best?.score?.value),
      best ? `At step ${format.count(best.step)}` : "No checkpoint has a score",
    ],
    exactFigure(run.exact, "Known from the library's first checkpoint"),
  ];
  return html`${inexactNotice(run.exact)}${figures(entries)}${training(subject)}${checkpoints(subject)}${parameters(subject)}`;
}
