// Makes a chart's line of a metric's curve.
//
//   xs, ys          Its points. A value that cannot be drawn is null, and leaves a gap.
//   steps, values   The same points as they were logged, for the legend
//   gaps            Where values begin that are not finite, as [x, value]
//   label, tag      Its name in the legend, and perhaps a short one at its end
//   isLevel         Each value holds until the next, and the area beneath is filled
//   colour, dash, width

import { memo } from "../frames.js";
import { heightOf } from "./values.js";

const DASHES = [[], [7, 4], [2, 3], [10, 3, 2, 3], [4, 4], [14, 4], [2, 6], [8, 3, 2, 3, 2, 3]];
// Dashes along more noisy points than this are slow to draw, and cannot be made out.
const MOST_DASHED = 2000;
const MOST_GAPS = 20;
// Smoothing averages over about this share of a curve.
const SMOOTHED_SHARE = 1 / 100;

/** The look of the line with this number, counted from 0. */
export const lookOf = (at) => ({
  colour: `line-${at % DASHES.length}`,
  dash: DASHES[at % DASHES.length],
  width: 1.75,
});

/** `axis.place` gives a step's x, or undefined if it has none. */
export function lineOf(curve, about, { axis, isLog, isSmooth }) {
  const points = memo(curve, [axis.place, isLog, isSmooth], () =>
    pointsOf(curve, axis.place, isLog, isSmooth),
  );
  const isDense = points.xs.length > MOST_DASHED && !isSmooth;
  // Only a stroke of one of the screen's own pixels takes a browser's fast path.
  return { ...about, ...points, ...(isDense && { dash: [], width: 1 / devicePixelRatio }) };
}

function pointsOf(curve, place, isLog, isSmooth) {
  const points = { xs: [], ys: [], steps: [], values: [], gaps: [] };
  const smoothed = isSmooth ? movingAverage(curve.steps.length * SMOOTHED_SHARE) : (value) => value;
  let wasFinite = true;
  curve.steps.forEach((step, at) => {
    const [x, value] = [place(step), Number(curve.values[at])];
    const isFinite = Number.isFinite(value);
    const y = isFinite ? heightOf(smoothed(heightOf(value)), isLog) : null;
    if (x === undefined) return;
    if (wasFinite && !isFinite && points.gaps.length < MOST_GAPS) points.gaps.push([x, value]);
    wasFinite = isFinite;
    points.xs.push(x);
    points.ys.push(y);
    points.steps.push(step);
    points.values.push(value);
  });
  return points;
}

/** Exponential, and corrected for its start at zero. */
function movingAverage(length) {
  const kept = 1 - 1 / Math.max(length, 1);
  let [sum, weight] = [0, 0];
  return (value) => {
    [sum, weight] = [sum * kept + value, weight * kept + 1];
    return sum / weight;
  };
}

/** The index of the last of the sorted `xs` that is at most `x`, or -1. */
export function lastUpTo(xs, x) {
  let [low, high] = [0, xs.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (xs[middle] <= x) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}
