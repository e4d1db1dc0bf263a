// The two x axes of curves. Each has a `kind`, a `zoom`, and `place`, which gives a step's x.

import { memo } from "../frames.js";
import { zoomWithin } from "./zoom.js";

const itself = (step) => step;

export function stepAxis(curves, lastStep = 0) {
  const last = Math.max(lastStep, ...curves.map((each) => each.steps.at(-1) ?? 0));
  return { kind: "step", place: itself, zoom: zoomWithin([0, last], 4) };
}

/** A history has no times, which would differ between equal runs. So each attempt's steps are spread evenly. */
export function timeAxis(timeline) {
  const place = memo(timeline, [], () => (step) => {
    const span = timeline.spans.find(
      (each) => step <= each.kept_step && (step > each.resumed_step || step === 0),
    );
    if (!span || step < span.resumed_step) return undefined;
    const share =
      Math.max(0, step - span.resumed_step - 1) / Math.max(1, span.last_step - span.resumed_step - 1);
    return span.start + share * (span.end - span.start);
  });
  return { kind: "time", place, zoom: zoomWithin([timeline.start, timeline.end], 1) };
}

export const xOf = (axis) => ({ kind: axis.kind, range: axis.zoom.range });
