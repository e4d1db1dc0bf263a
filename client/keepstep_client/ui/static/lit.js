// All that the page uses of lit-html. A value in a template is always text, never markup.

export { html, nothing, render } from "./vendor/lit-html/lit-html.js";
export { keyed } from "./vendor/lit-html/directives/keyed.js";
export { live } from "./vendor/lit-html/directives/live.js";
export { repeat } from "./vendor/lit-html/directives/repeat.js";
