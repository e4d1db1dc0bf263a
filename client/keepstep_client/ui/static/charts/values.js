// The y axis. uPlot's own loses its labels above 1e17 and fails on a wide log scale, where a loss that
// diverges soon is. So lines hold logarithms themselves, and the ticks are chosen here.

import { number } from "../format.js";

const MARGIN = 0.07;
// Twice this is still finite.
const LARGEST = 1e300;

/** A value's place on the axis, or null if it has none. */
export function heightOf(value, isLog) {
  if (isLog) return value > 0 ? Math.log10(value) : null;
  return Math.min(Math.max(value, -LARGEST), LARGEST);
}

/** For the heights from `min` to `max`, which are null if no point is in view. */
export function yRange({ isLog, isCount, range } = {}, min, max) {
  if (isCount) return [0, range[1] * (1 + MARGIN)];
  const [low, high] = range ?? [min ?? 0, max ?? 1];
  const size = isLog ? 1 : Math.abs(high);
  const margin = MARGIN * (high - low > size * 1e-6 ? high - low : size || 1);
  return [low >= 0 && !isLog ? Math.max(0, low - margin) : low - margin, high + margin];
}

/** Up to about `most`, each as [height, label]. */
export function yTicks({ isLog, isCount } = {}, low, high, most) {
  const ticksAt = (values) => values.map((each) => [heightOf(each, isLog), number(each, 8)]);
  if (!isLog) return ticksAt(roundNumbers(low, high, most, isCount ? 1 : 0));
  if (high - low < 0.8) return ticksAt(roundNumbers(10 ** low, 10 ** high, most));
  const multiples = (high - low) * 3 <= most + 1 ? [1, 2, 5] : high - low < 2.5 ? [1, 3] : [1];
  const powers = roundNumbers(Math.floor(low), high, multiples.length > 1 ? Infinity : most, 1);
  const ticks = ticksAt(powers.flatMap((power) => multiples.map((each) => each * 10 ** power)));
  return ticks.filter(([height]) => height >= low && height <= high);
}

/** Multiples of 1, 2 or 5 times a power of ten. */
function roundNumbers(low, high, most, leastStride = 0) {
  const rough = Math.max((high - low) / most, leastStride);
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * [1, 2, 5, 10].find((each) => each * power >= rough);
  const first = Math.ceil(low / stride);
  return Array.from({ length: Math.floor(high / stride) - first + 1 }, (_, at) => (first + at) * stride);
}
