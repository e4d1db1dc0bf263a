// Numbers and times as text. What is unknown is a dash.

const UNKNOWN = "–";
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

const known =
  (format) =>
  (value, ...rest) =>
    value == null ? UNKNOWN : format(value, ...rest);
const dates = (options) => {
  const { format } = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return known((seconds) => format(seconds * 1000));
};
const HOURS = { hour: "2-digit", minute: "2-digit" };
const DAYS = { month: "short", day: "numeric" };

export const text = known(String);
export const count = known(new Intl.NumberFormat("en").format);
export const percent = known((share) => `${Math.round(share * 100)}%`);
export const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const day = dates(DAYS);
export const minute = dates(HOURS);
export const second = dates({ ...HOURS, second: "2-digit" });
export const moment = dates({ ...DAYS, ...HOURS, second: "2-digit" });

export const number = known((given, digits = 4) => {
  const value = Number(given);
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "∞" : "−∞";
  const rounded = Number(value.toPrecision(digits));
  const isPlain = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e6);
  return isPlain ? String(rounded) : rounded.toExponential();
});

/** Its two largest units, such as 3m 20s. */
export const duration = known((seconds) => {
  const whole = Math.max(0, Math.round(seconds));
  const at = UNITS.findIndex(([, size]) => whole >= size);
  if (at < 0) return "0s";
  const [[large, largeSize], [small, smallSize] = []] = UNITS.slice(at);
  const rest = Math.floor((whole % largeSize) / smallSize);
  return `${Math.floor(whole / largeSize)}${large}${rest ? ` ${rest}${small}` : ""}`;
});

export const pause = known((seconds) => (seconds < 60 ? `${seconds.toFixed(1)}s` : duration(seconds)));
export const age = known((seconds) => duration(Date.now() / 1000 - seconds));

export const bytes = known((size) => {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${number(size / 1000 ** power, 3)} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
});
