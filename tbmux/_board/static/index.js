// The page: a run picker, the views' tabs, and the timer that keeps the open view current.

import { ask } from "./api.js";
import { button, div, element, field, notice, Region } from "./dom.js";
import { linkText, onLink, readLink } from "./link.js";
import { logsView } from "./logs.js";
import { machinesView } from "./machines.js";
import { overviewView } from "./overview.js";
import { loadPlotly } from "./plotly.js";
import { profileView } from "./profile.js";
import { samplesView } from "./samples.js";
import { scalarsView } from "./scalars.js";
import { Screen } from "./screen.js";
import { pickRun, save, state, takeNewLink } from "./state.js";
import { followTheme } from "./theme.js";

// A view `keeps` some of its settings when another run is picked. One that `needs` what only rank
// files hold is not built for other runs.
const VIEWS = {
  overview: { title: "Overview", build: overviewView },
  samples: { title: "Samples", build: samplesView, keeps: ["pattern", "text", "sort", "order"] },
  scalars: { title: "Scalars", build: scalarsView, keeps: ["tag"] },
  machines: { title: "Machines", build: machinesView, needs: "record of the machines" },
  profile: { title: "Profile", build: profileView, needs: "profile" },
  logs: { title: "Logs", build: logsView, needs: "printed lines" },
};
const ORIGINS = {
  ranks: { title: "tbmux runs" },
  archive: { title: "Archives", only: "Only this run's merged stream is left, and it holds" },
  stock: { title: "Other writers' runs", only: "Another writer made this run. Its files hold" },
};
const MANGLED = "This link is damaged or cut off, so its view cannot be shown. Ask for it again.";
/** About so much of a name fits in the picker. A longer one is spelled out below it. */
const PICKER_LETTERS = 28;
const POLL_MILLISECONDS = 2000;

const runPicker = element("select", { onchange: () => open(state.view, runPicker.value) });
const runOptions = new Region(runPicker);
const runName = element("small", { className: "run-name" });
const controls = element("div");
const panel = element("main", { role: "tabpanel" });
const trouble = new Region(element("div"));
const tabs = Object.entries(VIEWS).map(([name, { title }]) =>
  element("button", { role: "tab", name, onclick: () => open(name), onkeydown: arrowKeys }, title),
);
let screen = null;
let runs = [];
let origins = {};
/** Set while a link that cannot be followed is shown as such. */
let isLost = false;

function arrowKeys(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step) return;
  const next = tabs.at((tabs.indexOf(event.target) + step) % tabs.length);
  next.focus();
  next.click();
}

function markTab(view) {
  for (const tab of tabs) {
    tab.ariaSelected = tab.name === view;
    tab.tabIndex = tab.name === view ? 0 : -1;
  }
}

function builderOf(view) {
  const [{ build, needs }, { only }] = [VIEWS[view], ORIGINS[origins[state.run] ?? "ranks"]];
  if (!(needs && only)) return build;
  return () => ({ controls: div(""), content: div(""), load: () => `${only} no ${needs}.` });
}

function open(view, run = state.run ?? runs[0]) {
  if (run === undefined) return;
  const losesFocus = panel.contains(document.activeElement);
  screen?.close();
  pickRun(run, VIEWS);
  state.view = view;
  try {
    screen = new Screen(view, builderOf(view), open);
  } catch (error) {
    // Only a link can bring a setting of the wrong type.
    if (!Object.keys(state.settings[view]).length) throw error;
    state.settings[view] = {};
    return refuseLink();
  }
  isLost = false;
  save();
  markTab(view);
  showRuns();
  controls.replaceChildren(screen.view.controls);
  panel.ariaLabel = VIEWS[view].title;
  panel.replaceChildren(screen.element);
  if (losesFocus) tabs.find((tab) => tab.name === view).focus();
}

function refuseLink() {
  screen?.close();
  [screen, isLost] = [null, true];
  markTab("overview");
  showRuns();
  controls.replaceChildren();
  const leave = button("leave", () => open("overview"), "Open the Overview");
  panel.replaceChildren(notice(MANGLED, "failed"), leave);
}

/** Go where the address says, if that is news. A run that is not there is told of by its view. */
function followLink() {
  if (!takeNewLink()) return;
  if (!linkText()) return screen ? save() : open(state.view);
  const link = readLink();
  if (!Object.hasOwn(VIEWS, link?.view)) return refuseLink();
  pickRun(link.run, VIEWS);
  state.settings[link.view] = link.settings;
  open(link.view);
}

function showRuns() {
  const option = (name) => element("option", { value: name }, name);
  const groups = () =>
    Object.entries(ORIGINS).map(([origin, { title }]) => {
      const names = runs.filter((name) => origins[name] === origin);
      return names.length > 0 && element("optgroup", { label: title }, names.map(option));
    });
  // A run that has gone stays in the list while it is open, so that its view can say so.
  const gone = screen && !runs.includes(state.run) && state.run;
  runOptions.show([origins, gone], () => [gone && option(gone), groups()]);
  runPicker.value = screen ? state.run : "";
  runName.textContent = runPicker.value;
  runName.hidden = runPicker.value.length <= PICKER_LETTERS;
}

async function listRuns() {
  const { problems, isDone, ...listed } = await ask("runs");
  const before = origins[state.run];
  [runs, origins] = [listed.runs, Object.assign(Object.create(null), listed.origins)];
  trouble.show(problems, () => problems.map((problem) => notice(problem, "failed")));
  if (screen && origins[state.run] && origins[state.run] !== before) open(state.view);
  if (isDone) followLink();
  if (!screen && !isLost && runs.length) {
    open(state.view, linkText() || runs.includes(state.run) ? state.run : runs[0]);
  } else if (!screen && !isLost) {
    const none = "No run is in the log directory yet. One shows here once a rank has logged.";
    panel.replaceChildren(notice(isDone ? none : "Looking for runs…"));
  }
  showRuns();
}

async function poll() {
  // TensorBoard hides this frame while another of its tabs is open.
  if (!document.hidden && window.innerWidth > 0) {
    try {
      await listRuns();
      await screen?.refresh();
    } catch (error) {
      trouble.show(error.message, () => notice(error.message, "failed"));
    }
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

/** TensorBoard calls this once, in an empty frame. */
export function render() {
  document.documentElement.lang = "en";
  for (const sheet of ["style", "samples"]) {
    document.head.append(element("link", { rel: "stylesheet", href: `static/${sheet}.css` }));
  }
  followTheme(() => screen?.reload());
  panel.append(notice("Looking for runs…"));
  const tabList = element("nav", { role: "tablist", ariaLabel: "Views" }, tabs);
  document.body.append(
    element("aside", {}, field("Run", runPicker), runName, controls),
    div("content", tabList, trouble.element, panel),
  );
  onLink(() => runs.length && followLink());
  poll();
  // Ahead of time, unless it would keep a listener waiting. Scalars tries again, and reports.
  if ((readLink() ?? state).view !== "samples") loadPlotly().catch(() => {});
}
