// The user's place: the run, the view, and each view's settings. It lasts as long as the
// browser's tab does. The address holds the part of it that shows.

import { linkText, writeLink } from "./link.js";

const KEY = `tbmux:place:${location.pathname}`;
/** Browsers refuse to change the address many times a second, as a slider would. */
const LINK_MILLISECONDS = 350;

export const state = {
  run: null,
  view: "overview",
  settings: {},
  /** What this page last put in the address. After a reload, the rest may be newer than that. */
  link: "",
  ...JSON.parse(sessionStorage.getItem(KEY)),
};

let knownLink = linkText() === state.link ? state.link : "";
let resting = null;
let isLinkStale = false;

export function settingsOf(view) {
  state.settings[view] ??= {};
  return state.settings[view];
}

/** Tell, once, that the address has a place which this page did not put there. */
export function takeNewLink() {
  const isNew = linkText() !== knownLink;
  knownLink = linkText();
  if (isNew) isLinkStale = false;
  return isNew;
}

function store() {
  sessionStorage.setItem(KEY, JSON.stringify(state));
}

function updateLink() {
  // A link that has just been pasted must not be overwritten before it is read.
  if (resting || !isLinkStale || linkText() !== knownLink) return;
  writeLink({ ...state, settings: settingsOf(state.view) });
  [state.link, knownLink, isLinkStale] = [linkText(), linkText(), false];
  store();
  resting = setTimeout(() => {
    resting = null;
    updateLink();
  }, LINK_MILLISECONDS);
}

export function save() {
  store();
  isLinkStale = true;
  updateLink();
}

/** Another run has other steps and ranks. Each of `views` names the settings that it `keeps`. */
export function pickRun(run, views) {
  if (run === state.run) return;
  state.run = run;
  for (const [view, { keeps = [] }] of Object.entries(views)) {
    state.settings[view] = Object.fromEntries(keeps.map((key) => [key, settingsOf(view)[key]]));
  }
}
