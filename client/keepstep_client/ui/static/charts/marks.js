// What lies on a chart beside its lines. Marks are elements, so they have titles and can be links.
//
//   x        Where it is
//   y, lane  A value, or a place of styles/charts.css: upper, lower, ceiling or floor
//   icon, title, and perhaps label and href

import { number } from "../format.js";
import { html, nothing } from "../lit.js";
import { icon } from "../parts/icons.js";
import { colour } from "../theme.js";
import { lastUpTo } from "./lines.js";

// In pixels.
const CHARACTER = 6.6;
const ICON = 16;
const TAG_HEIGHT = 14;
const NARROWEST_PAUSE = 2;

export function marksOn(plot, { marks = [], lines, x }) {
  const gaps = lines.flatMap((line) => line.gaps?.map(([at, value]) => notFinite(line, at, value)) ?? []);
  const inView = [...marks, ...gaps].filter((each) => each.x >= x.range[0] && each.x <= x.range[1]);
  const placed = inView
    .map((each) => ({ ...each, left: plot.valToPos(each.x, "x") }))
    .sort((a, b) => a.left - b.left);
  const width = plot.bbox.width / uPlotRatio(plot);
  return [placed.map((each) => mark(plot, each, sideOf(each, placed, width))), tags(plot, lines, x.range)];
}

export function shadePauses(plot, pauses) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  ctx.fillStyle = colour("pause");
  for (const stretch of pauses) {
    const [left, right] = stretch.map((each) => plot.valToPos(each, "x", true));
    ctx.fillRect(left, bbox.top, Math.max(right - left, NARROWEST_PAUSE * uPlotRatio(plot)), bbox.height);
  }
  ctx.restore();
}

const uPlotRatio = (plot) => plot.ctx.canvas.width / plot.width;

function notFinite(line, x, value) {
  return {
    x,
    lane: "ceiling",
    icon: "failure",
    label: number(value),
    title: `${line.label} is ${number(value)} here`,
  };
}

/** Where its label has room in its lane: after it, before it, or nowhere. */
function sideOf(own, placed, width) {
  if (!own.label) return undefined;
  const lane = placed.filter((each) => each.lane === own.lane);
  const [before, after] = [lane[lane.indexOf(own) - 1], lane[lane.indexOf(own) + 1]];
  const room = (each) => (each?.label?.length ?? 0) * CHARACTER + ICON;
  if (own.left + room(own) < (after?.left ?? width + ICON)) return "after";
  return own.left - room(own) > (before ? before.left + room(before) : 0) && after?.left !== own.left
    ? "before"
    : undefined;
}

function mark(plot, { left, y, lane = "", title, label, href, icon: name }, side) {
  const { min, max } = plot.scales.y;
  const top = y === undefined ? "" : `top: ${plot.valToPos(Math.min(Math.max(y, min), max), "y")}px`;
  const shape = y > max ? "up" : y < min ? "down" : name;
  return html`<a
    class="mark ${lane}"
    role=${href ? nothing : "img"}
    href=${href ?? nothing}
    tabindex=${href ? -1 : nothing}
    title=${title}
    aria-label=${title}
    .style=${`left: ${left}px; ${top}`}
    >${icon(shape)}${side && html`<span class=${side}>${label}</span>`}</a
  >`;
}

/** At the end of each line that has one, moved apart where they would cover each other. */
function tags(plot, lines, [from, to]) {
  const { min, max } = plot.scales.y;
  const ends = lines.flatMap((line) => {
    let at = line.tag ? lastUpTo(line.xs, to) : -1;
    while (at >= 0 && line.ys[at] === null) at--;
    if (at < 0 || line.xs[at] < from) return [];
    const y = Math.min(Math.max(line.ys[at], min), max);
    return [{ line, left: plot.valToPos(line.xs[at], "x"), top: plot.valToPos(y, "y") }];
  });
  ends.sort((one, other) => other.top - one.top);
  return ends.map((end, at) => {
    const below = ends.slice(0, at).filter((each) => Math.abs(each.left - end.left) < ICON);
    end.top = Math.min(end.top, ...below.map((each) => each.top - TAG_HEIGHT));
    const style = `left: ${end.left}px; top: ${end.top}px; color: var(--${end.line.colour})`;
    return html`<b class="tag" .style=${style}>${end.line.tag}</b>`;
  });
}
