// A sweep's objective against each of its parameters, with a point for each trial that has a value.

import { chart } from "../charts/chart.js";
import { drawing } from "../charts/options.js";
import { heightOf } from "../charts/values.js";
import * as format from "../format.js";
import { html, nothing } from "../lit.js";
import { icon } from "../parts/icons.js";
import { card } from "../parts/pieces.js";

const MOST_TICKS = 5;
const LONGEST_LABEL = 10;
const SPREAD = 0.15;

export function againstParameters({ objective, space, best, goal, valueRange }, trials) {
  const { isLog } = drawing();
  const cut = !isLog && valueRange;
  const scored = trials.filter((each) => typeof each.value === "number" && !(isLog && each.value <= 0));
  if (!scored.length) return nothing;
  const values = scored.map((each) => heightOf(each.value, isLog));
  const y = { isLog, range: cut || [Math.min(...values), Math.max(...values)] };
  const chartOf = ({ name, scale }) => {
    const { place, x } = Array.isArray(scale)
      ? listed(scale)
      : ranged(
          scored.map((each) => each.parameters[name]),
          scale,
        );
    const marks = scored.map((each) => ({
      x: place(each.parameters[name], each.rank),
      y: heightOf(each.value, isLog),
      icon: each.job === best?.job ? "best" : each.state === "Succeeded" ? "trial" : "open",
      href: `/${each.path}`,
      title: `${each.job}: ${name} ${each.parameters[name]}, ${objective} ${format.number(each.value)}`,
    }));
    return chart({ title: name, label: `${objective} against ${name}`, height: 190, x, y, lines: [], marks });
  };
  const entry = (shape, meaning) => html`<span class="entry key">${icon(shape)}${meaning}</span>`;
  const key = html`<div class="legend">
    ${entry("best", "best")}${entry("trial", "succeeded")}${entry("open", "not finished")}${cut ? entry(goal === "Maximize" ? "down" : "up", "off the chart") : nothing}
  </div>`;
  return card(`${objective} by parameter`, html`<div class="grid">${space.map(chartOf)}</div>`, key);
}

/** Side by side, and numbers in their order. Trials of one value are spread a little, so that all show. */
function listed(texts) {
  const ordered = texts.some((each) => Number.isNaN(Number(each)))
    ? texts
    : texts.toSorted((one, other) => one - other);
  const label = (text) => (text.length > LONGEST_LABEL ? `${text.slice(0, LONGEST_LABEL - 1)}…` : text);
  const ticks = ordered
    .map((each, at) => [at, label(each)])
    .filter(([at]) => at % Math.ceil(ordered.length / MOST_TICKS) === 0);
  return {
    place: (text, rank) => ordered.indexOf(text) + Math.sin((rank - 1) * 2) * SPREAD,
    x: { kind: "number", range: [-0.5, ordered.length - 0.5], ticks },
  };
}

function ranged(texts, scale) {
  const place = scale === "log" ? (text) => Math.log10(text) : Number;
  const values = [...new Set(texts.map(Number))].sort((one, other) => one - other);
  const [low, high] = [place(values[0]), place(values.at(-1))];
  const margin = (high - low || 1) * 0.08;
  const powers = Array.from({ length: 37 }, (_, at) => 10 ** (at - 18)).filter(
    (each) => each >= values[0] * 0.999 && each <= values.at(-1),
  );
  const stride = Math.ceil(powers.length / MOST_TICKS);
  const ends = [...new Set([values[0], values.at(-1)])];
  const shown =
    scale !== "log"
      ? values.length <= 3 && ends
      : powers.length > 1
        ? powers.filter((_, at) => at % stride === 0)
        : ends;
  const ticks = shown ? shown.map((each) => [place(each), format.number(each, 3)]) : undefined;
  return { place, x: { kind: "number", range: [low - margin, high + margin], ticks } };
}
