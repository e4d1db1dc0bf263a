// A chart's axes. All are equally wide, so that charts above each other line up.

import * as format from "../format.js";
import { colour } from "../theme.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";

const FONT = "11.5px system-ui, sans-serif";
const WIDTH = 58;
const WHOLE_NUMBERS = Array.from({ length: 12 }, (_, power) => [1, 2, 5].map((each) => each * 10 ** power)).flat();

/** `specNow` gives the chart's latest spec. */
export function axes(specNow) {
  const { x, y = {} } = specNow();
  const look = { font: FONT, stroke: colour("muted"), grid: { stroke: colour("grid"), width: 1 }, ticks: { show: false } };
  const ticks = () => specNow().x.ticks;
  return [
    {
      ...look,
      size: 28,
      gap: 9,
      space: 84,
      ...(x.kind === "step" && { incrs: WHOLE_NUMBERS }),
      ...(x.ticks && { splits: () => ticks().map(([at]) => at) }),
      values: (_, splits, _axis, _space, stride) =>
        ticks()?.map(([, label]) => label) ?? splits.map((each) => xLabel(x.kind, each, stride)),
    },
    {
      ...look,
      size: WIDTH,
      space: y.isCount ? 20 : 32,
      ...(y.isCount && { incrs: WHOLE_NUMBERS }),
      values: (_, splits) => splits.map((each) => (each == null ? "" : format.number(each, 5))),
    },
  ];
}

export function yRange({ isLog, isCount, range } = {}, min, max) {
  if (isCount) return [0, range[1] * 1.08];
  const [low, high] = range && !isLog ? range : [min, max];
  if (low == null) return isLog ? [1, 10] : [0, 1];
  return isLog ? uPlot.rangeLog(low, high, 10, false) : uPlot.rangeNum(low, high, 0.1, true);
}

function xLabel(kind, value, stride) {
  if (kind !== "time") return kind === "step" ? format.count(value) : format.number(value);
  const isMidnight = new Date(value * 1000).toTimeString().startsWith("00:00:00");
  if (stride >= 86400 || (isMidnight && stride >= 60)) return format.day(value);
  if (stride >= 60) return format.minute(value);
  return format.second(value) + (stride < 1 ? (value % 1).toFixed(2).slice(1) : "");
}
