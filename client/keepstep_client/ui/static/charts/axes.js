// A chart's axes. All are equally wide, so that charts above each other line up.

import * as format from "../format.js";
import { colour } from "../theme.js";
import { yRange, yTicks } from "./values.js";

// In whole pixels, since uPlot scales no fraction to the screen's density.
const FONT = "12px system-ui, sans-serif";
const WIDTH = 58;
const Y_SPACING = 32;
const WHOLE_NUMBERS = Array.from({ length: 12 }, (_, power) =>
  [1, 2, 5].map((each) => each * 10 ** power),
).flat();

/** `specNow` gives the chart's latest spec. */
export function axes(specNow) {
  const { x } = specNow();
  const look = {
    font: FONT,
    stroke: colour("muted"),
    grid: { stroke: colour("grid"), width: 1 },
    ticks: { show: false },
  };
  const ticks = () => specNow().x.ticks;
  const heights = ({ scales: { y }, height }) =>
    yTicks(specNow().y, y.min, y.max, height / Y_SPACING).map(([at, label]) => [
      (at - y.min) / (y.max - y.min),
      label,
    ]);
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
      scale: "share",
      size: WIDTH,
      splits: (plot) => heights(plot).map(([share]) => share),
      values: (plot) => heights(plot).map(([, label]) => label),
    },
  ];
}

/** `share` is the height within the chart, from 0 to 1. */
export function scales(specNow) {
  return {
    x: { time: specNow().x.kind === "time", range: () => specNow().x.range },
    y: { range: (_, min, max) => yRange(specNow().y, min, max) },
    share: { from: "y", range: () => [0, 1] },
  };
}

function xLabel(kind, value, stride) {
  if (kind !== "time") return kind === "step" ? format.count(value) : format.number(value);
  const isMidnight = new Date(value * 1000).toTimeString().startsWith("00:00:00");
  if (stride >= 86400 || (isMidnight && stride >= 60)) return format.day(value);
  if (stride >= 60) return format.minute(value);
  return format.second(value) + (stride < 1 ? (value % 1).toFixed(2).slice(1) : "");
}
