// Light or dark: as the system has it, unless the user has chosen the other.

import { redraw } from "./frames.js";

const CHOICE = "keepstep-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const ofTheSystem = () => (prefersDark.matches ? "dark" : "light");

export const theme = () => localStorage.getItem(CHOICE) ?? ofTheSystem();
export const otherTheme = () => (theme() === "dark" ? "light" : "dark");

export function switchTheme() {
  if (otherTheme() === ofTheSystem()) localStorage.removeItem(CHOICE);
  else localStorage.setItem(CHOICE, otherTheme());
  apply();
}

/** A colour of styles/theme.css, for a canvas. */
export const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function apply() {
  document.documentElement.dataset.theme = theme();
  redraw();
}

apply();
prefersDark.addEventListener("change", apply);
