// The phase of a job or a sweep, or the state of a trial: as a word, a shape and a colour.

import { html } from "../lit.js";
import { icon } from "./icons.js";

const LOOKS = {
  Running: ["running", "active"],
  Restarting: ["again", "warn"],
  Succeeded: ["done", "good"],
  Failed: ["failure", "bad"],
  Suspended: ["paused", "muted"],
  Stopped: ["change", "muted"],
  Deleted: ["failure", "muted"],
};

export function phase(name) {
  const [shape, tone] = LOOKS[name] ?? ["waiting", "muted"];
  return html`<span class="phase ${tone}">${icon(shape)}${name}</span>`;
}
