// A job or a run as the charts need it: what is stored, continued by what its pods have reported since.

import { use } from "./api.js";
import { memo } from "./frames.js";

// More than there are colours and dashes to tell apart.
export const MOST_COMPARED = 8;

/** `path` is jobs/NAMESPACE/NAME or runs/NAME. */
export function useSubject(path) {
  const isJob = path.startsWith("jobs/");
  const live = isJob ? use(path) : {};
  const job = live.data?.gone ? undefined : live.data;
  // With the uid, a job that is run again under its name never shows the last one's curves.
  const stored = isJob && !live.data ? {} : use(`${path}/stored?${job?.uid ?? ""}`);
  const run = stored.data;
  const owner = job ?? run;
  return {
    path,
    name: decoded(path.split("/").at(-1)),
    live,
    stored,
    job,
    run,
    isLoading: !(run || stored.problem || live.problem),
    objective: job?.objective ?? run?.objective,
    // Texts by their names, in three sets. One that is not known is null or undefined.
    facts: [owner?.parameters, owner?.settings, run?.options],
    curves: owner ? memo(owner, [run], () => joined(run?.curves ?? [], job?.curves ?? [])) : new Map(),
  };
}

/** The names of the metrics, in groups such as loss and val_loss. The objective's and the loss's come first. */
export function groupsOf(names, objective) {
  const bare = (name) => name.replace(/^val_/, "");
  const groupOf = (name) => (names.includes(bare(name)) ? bare(name) : name);
  const rank = (group) => (bare(group) === "loss" ? 0 : group === groupOf(objective ?? "") ? 1 : 2);
  const groups = new Map(names.map((name) => [groupOf(name), []]));
  for (const name of names) groups.get(groupOf(name)).push(name);
  return new Map([...groups].sort(([one], [other]) => rank(one) - rank(other)));
}

function joined(stored, reported) {
  const curves = new Map(stored.map((each) => [each.name, each]));
  for (const { name, steps, values } of reported) {
    const before = curves.get(name) ?? { steps: [], values: [] };
    const from = steps.findIndex((step) => step > (before.steps.at(-1) ?? -1));
    if (from < 0) continue;
    curves.set(name, {
      steps: before.steps.concat(steps.slice(from)),
      values: before.values.concat(values.slice(from)),
    });
  }
  return curves;
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}
