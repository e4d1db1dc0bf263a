// The end of a worker's output, through all its attempts. It follows new lines unless the user has scrolled up.

import { choice, choose } from "../address.js";
import { use } from "../api.js";
import { count } from "../format.js";
import { html, keyed, live, nothing, repeat } from "../lit.js";
import { empty, once } from "../parts/states.js";

// As many as the server follows at once.
const MOST_FOLLOWED = 64;

class Following extends HTMLElement {
  #isAtEnd = true;
  #changes = new MutationObserver(() => this.#follow());

  connectedCallback() {
    this.onscroll = () => (this.#isAtEnd = this.scrollHeight - this.scrollTop - this.clientHeight < 8);
    this.#changes.observe(this, { childList: true });
    this.#follow();
  }

  #follow() {
    if (this.#isAtEnd) this.scrollTop = this.scrollHeight;
  }
}
customElements.define("ks-following", Following);

export function logs(job, path) {
  const slots = job.slots.length > 1 && job.slots.length <= MOST_FOLLOWED ? [...job.slots, "all"] : job.slots;
  const leader = slots.includes("chief-0") ? "chief-0" : "worker-0";
  const slot = choice("slot") ?? leader;
  const option = (each) =>
    html`<option value=${each} .selected=${each === slot}>${each === "all" ? "All pods" : each}</option>`;
  return html`<div class="tools">
      <select aria-label="Whose log" @change=${(event) => choose({ slot: event.target.value })}>
        ${slots.map(option)}
      </select>
      <input
        type="search"
        aria-label="Search the log"
        placeholder="Search the log"
        .value=${live(choice("q") ?? "")}
        @input=${(event) => choose({ q: event.target.value }, { gradually: true })}
      />
    </div>
    ${keyed(
      slot,
      once(use(`${path}/logs/${encodeURIComponent(slot)}?${job.uid}`), "the log", (log) =>
        shown(log, job, slot),
      ),
    )}`;
}

function shown({ lines, isCut }, job, slot) {
  const search = (choice("q") ?? "").toLowerCase();
  const found = lines.filter((each) => each.text.toLowerCase().includes(search));
  if (!found.length)
    return html`<section class="card">
      ${lines.length ? empty("No line matches", "Search for less.") : none(job)}
    </section>`;
  const line = ({ slot: own, attempt, text }, at) => {
    if (slot === "all")
      return html`<div><span class="origin">${own}/${attempt}</span><span>${text}</span></div>`;
    const isFirst = attempt !== found[at - 1]?.attempt;
    return html`${isFirst ? html`<h2>Attempt ${attempt}</h2>` : nothing}
      <div><span>${text}</span></div>`;
  };
  const whole = html`<p class="hint">
    These are the last ${count(lines.length)} lines.
    <code>keepstep logs ${job.name} -n ${job.namespace} --all</code> has all.
  </p>`;
  return html`<ks-following class="log" role="log" aria-live="off" aria-label="Log" tabindex="0"
      >${repeat(found, (each) => each.number, line)}</ks-following
    >${isCut ? whole : nothing}`;
}

function none({ phase }) {
  return ["Succeeded", "Failed", "Suspended"].includes(phase)
    ? empty(
        "No output is left",
        "Its pods have printed nothing, or are gone. The store keeps only the output of attempts that failed or were stopped.",
      )
    : empty(
        "There is no output yet",
        "It will appear here as soon as the pod has started and printed something.",
      );
}
