// The server's documents. A view calls `use` for those that it shows, and just those are kept up to date.

import { redraw } from "./frames.js";

const EVERY_MS = 1500;
const WHILE_LOADING_MS = 200;
const ANSWER_MS = 60_000;
const KEY = "keepstep-key";

const STOPPED = {
  title: "keepstep ui does not answer",
  detail: "It has been stopped, or the way to it is cut.",
  advice: "Start `keepstep ui` again, and open the address that it prints.",
};
const NO_KEY = {
  title: "This browser lacks the page's key",
  detail: "The key keeps other users of this machine out, and is new at each start.",
  advice: "Open the whole address that `keepstep ui` has printed, with its `#key=`.",
};
const NO_SUCH_NAME = {
  title: "Nothing can have this address",
  advice: "Check it for typing errors. Names are in lower case.",
};

const documents = new Map();
let used = new Set();

/** `{data, problem}`. With neither it is loading. With both, the data is from before the problem. */
export function use(path) {
  if (!documents.has(path)) {
    documents.set(path, { reading: {}, version: "" });
    follow(path, documents.get(path));
  }
  used.add(path);
  return documents.get(path).reading;
}

/** After each drawing. */
export function dropUnused() {
  for (const path of documents.keys()) if (!used.has(path)) documents.delete(path);
  used = new Set();
}

async function follow(path, followed) {
  while (documents.get(path) === followed) {
    if (!document.hidden) await refresh(path, followed);
    const { data, problem } = followed.reading;
    await new Promise((resume) => setTimeout(resume, data || problem ? EVERY_MS : WHILE_LOADING_MS));
  }
}

async function refresh(path, followed) {
  const headers = { Authorization: `Bearer ${localStorage.getItem(KEY)}`, "If-None-Match": followed.version };
  const before = followed.reading.data;
  try {
    const response = await fetch(`/api/${path}`, { headers, signal: AbortSignal.timeout(ANSWER_MS) });
    if (response.status === 304) return;
    const { data, problem } = response.ok ? await response.json() : { problem: refusal(response) };
    followed.reading = { data: data ?? before, problem };
    followed.version = response.headers.get("ETag") ?? "";
  } catch {
    followed.reading = { data: before, problem: STOPPED };
    followed.version = "";
  }
  redraw();
}

function refusal({ status, statusText }) {
  const advice = "The terminal of `keepstep ui` may say more.";
  return { 401: NO_KEY, 404: NO_SUCH_NAME }[status] ?? { title: `The server says: ${statusText}`, advice };
}

/** It comes after the #, which no request carries, and is taken out so that the address can be passed on. */
function takeKey() {
  const [, key] = location.hash.match(/^#key=([-\w]+)$/) ?? [];
  if (!key) return;
  localStorage.setItem(KEY, key);
  history.replaceState(null, "", location.pathname + location.search);
}

takeKey();
addEventListener("hashchange", takeKey);
