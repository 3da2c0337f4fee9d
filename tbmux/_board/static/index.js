// The page: a run picker, the views' tabs, and the timer that keeps the open view current.

import { ask } from "./api.js";
import { div, element, field, notice, Region } from "./dom.js";
import { logsView } from "./logs.js";
import { machinesView } from "./machines.js";
import { overviewView } from "./overview.js";
import { loadPlotly } from "./plotly.js";
import { profileView } from "./profile.js";
import { samplesView } from "./samples.js";
import { scalarsView } from "./scalars.js";
import { Screen } from "./screen.js";
import { pickRun, save, state } from "./state.js";
import { followTheme } from "./theme.js";

const VIEWS = {
  overview: { title: "Overview", build: overviewView },
  samples: { title: "Samples", build: samplesView },
  scalars: { title: "Scalars", build: scalarsView },
  machines: { title: "Machines", build: machinesView },
  profile: { title: "Profile", build: profileView },
  logs: { title: "Logs", build: logsView },
};
const POLL_MILLISECONDS = 2000;

const runPicker = element("select", { onchange: () => open(state.view, runPicker.value) });
const runOptions = new Region(runPicker);
const controls = element("div");
const panel = element("main", { role: "tabpanel" });
const trouble = new Region(element("div"));
const tabs = Object.entries(VIEWS).map(([name, { title }]) =>
  element("button", { role: "tab", name, onclick: () => open(name), onkeydown: arrowKeys }, title),
);
let screen = null;

function arrowKeys(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step) return;
  const next = tabs.at((tabs.indexOf(event.target) + step) % tabs.length);
  next.focus();
  next.click();
}

function open(view, run = state.run) {
  pickRun(run);
  state.view = view;
  save();
  for (const tab of tabs) {
    tab.ariaSelected = tab.name === view;
    tab.tabIndex = tab.name === view ? 0 : -1;
  }
  const losesFocus = panel.contains(document.activeElement);
  screen?.close();
  screen = new Screen(view, VIEWS[view].build, open);
  controls.replaceChildren(screen.view.controls);
  panel.ariaLabel = VIEWS[view].title;
  panel.replaceChildren(screen.element);
  if (losesFocus) tabs.find((tab) => tab.name === view).focus();
}

async function listRuns() {
  const { runs, problems, isDone } = await ask("runs");
  // A run that has gone stays in the list while it is open, so that its view can say so.
  const names = screen && !runs.includes(state.run) ? [state.run, ...runs] : runs;
  runOptions.show(names, () => names.map((name) => element("option", { value: name }, name)));
  trouble.show(problems, () => problems.map((problem) => notice(problem, "failed")));
  if (!screen && runs.length) {
    open(state.view, runs.includes(state.run) ? state.run : runs[0]);
  } else if (!screen) {
    const none = "No tbmux run is in the log directory yet. One shows here once a rank has logged.";
    panel.replaceChildren(notice(isDone ? none : "Looking for runs…"));
  }
  runPicker.value = state.run;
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
    element("aside", {}, field("Run", runPicker), controls),
    div("content", tabList, trouble.element, panel),
  );
  poll();
  loadPlotly().catch(() => {}); // ahead of time. The Scalars view tries again, and reports.
}
