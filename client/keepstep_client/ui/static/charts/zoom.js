// The stretch of the x axis that a view's charts show. It is part of the address.

import { choice, choose } from "../address.js";

const KEYS = { "+": [0.5, 0], "=": [0.5, 0], "-": [2, 0], ArrowLeft: [1, -0.2], ArrowRight: [1, 0.2] };

/** `{range, isZoomed, to}`, within the `whole` axis. `to` takes a range, or null for the whole. */
export function zoomWithin([first, last], narrowest) {
  const whole = [first, Math.max(last, first + narrowest)];
  const fitted = ([from, to]) => {
    const width = Math.min(Math.max(to - from, narrowest), whole[1] - whole[0]);
    const start = Math.min(Math.max((from + to - width) / 2, whole[0]), whole[1] - width);
    return width < whole[1] - whole[0] ? [start, start + width] : whole;
  };
  const chosen = () => {
    const range = [choice("from"), choice("to")].map(Number.parseFloat);
    return range.every(Number.isFinite) ? fitted(range) : whole;
  };
  const to = (range) => {
    const wanted = range ? fitted(range) : whole;
    const [from, until] = wanted === whole ? [] : wanted.map((each) => Number(each.toFixed(3)));
    choose({ from, to: until }, { gradually: true });
  };
  /** Scales around the share `pivot` of the range, and moves by a share of it. Several may come in a frame. */
  const by = (scale, shift, pivot = 0.5) => {
    const [from, until] = chosen();
    const [fixed, moved] = [from + pivot * (until - from), shift * (until - from)];
    to([from, until].map((each) => fixed + (each - fixed) * scale + moved));
  };
  return { range: chosen(), isZoomed: chosen() !== whole, to, by };
}

export function zoomByKeys(event, zoom) {
  if (!zoom || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "0") zoom.to(null);
  else if (Object.hasOwn(KEYS, event.key)) zoom.by(...KEYS[event.key]);
  else return;
  event.preventDefault();
}

/** A pinch arrives as the wheel with Ctrl. The wheel alone scrolls the page. */
export function zoomByWheel(event, zoom, { left, width }) {
  if (!zoom) return;
  const turn = Math.min(Math.max(event.deltaY, -40), 40);
  if (event.ctrlKey || event.metaKey) zoom.by(Math.exp(turn / 100), 0, (event.clientX - left) / width);
  else if (zoom.isZoomed && Math.abs(event.deltaX) > Math.abs(event.deltaY)) zoom.by(1, event.deltaX / width);
  else return;
  event.preventDefault();
}
