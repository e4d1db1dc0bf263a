// The address holds all that the user has chosen, so every view can be reloaded, bookmarked and gone back to.

import { redraw } from "./frames.js";

// Browsers limit how often a page may rewrite its address, and a zoom changes it in every frame.
const SETTLING_MS = 250;

let current = new URL(location.href);
let settling;

export const path = () => current.pathname;
export const choice = (name) => current.searchParams.get(name);
export const choices = (name) => current.searchParams.getAll(name);

/** The present address with other choices. A list repeats a name, and null or "" removes it. */
export function withChoices(changes, base = current) {
  const url = new URL(base, current);
  for (const [name, values] of Object.entries(changes)) {
    url.searchParams.delete(name);
    for (const value of [values ?? []].flat()) if (value !== "") url.searchParams.append(name, value);
  }
  return url.pathname + url.search.replaceAll("%2F", "/");
}

/** Changes the view without a new entry in the browser's history. */
export function choose(changes, { gradually = false } = {}) {
  current = new URL(withChoices(changes), current);
  clearTimeout(settling);
  if (gradually) settling = setTimeout(settle, SETTLING_MS);
  else settle();
  redraw();
}

/** Adds a value to a repeated choice, or takes it out. */
export function toggle(name, value, now = choices(name)) {
  choose({ [name]: now.includes(value) ? now.filter((each) => each !== value) : [...now, value] });
}

function settle() {
  history.replaceState(null, "", current.pathname + current.search);
}

function arrive() {
  clearTimeout(settling);
  current = new URL(location.href);
  redraw();
}

addEventListener("popstate", arrive);
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/']");
  if (!link || event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  settle();
  history.pushState(null, "", link.href);
  arrive();
});
