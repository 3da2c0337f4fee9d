// The Overview's launches: a bar that is coloured by where the time went, and a row for each.

import { button, element } from "./dom.js";
import { count, duration, moment } from "./format.js";

const PARTS = {
  starting: "before a launch's first step",
  training: "steps that still count",
  repeated: "steps that a resume took back",
  paused: "checkpoints, validations, hangs and shutdowns",
  down: "between launches",
};
const OWN_PARTS = Object.keys(PARTS).filter((part) => part !== "down");

const lasted = ({ seconds }) => OWN_PARTS.reduce((sum, part) => sum + seconds[part], 0);

function sized(made, seconds) {
  made.style.flexGrow = seconds * 10; // in all at least 1, or the bar would not be filled
  return made;
}

/** A launch's parts stand in a fixed order: its pauses are drawn as one, at its end. */
function bar(launches, chosen, choose) {
  const block = (launch) => {
    const parts = OWN_PARTS.map((part) =>
      sized(element("i", { className: part }), launch.seconds[part]),
    );
    const title = `Launch ${launch.number}: ${launch.outcome}. ${launch.cause ?? ""}`.trim();
    const className = `launch ${launch.outcome} ${launch.number === chosen ? "chosen" : ""}`;
    const made = element("span", { className, title, onclick: () => choose(launch.number) }, parts);
    return [
      sized(element("i", { className: "down" }), launch.seconds.down),
      sized(made, lasted(launch)),
    ];
  };
  return element("div", { className: "timeline", ariaHidden: true }, launches.map(block));
}

function legend(seconds) {
  const total = Object.values(seconds).reduce((sum, part) => sum + part, 0) || 1;
  const present = Object.entries(PARTS).filter(([part]) => seconds[part] > 0);
  const entries = present.map(([part, title]) => {
    const share = `${Math.round((100 * seconds[part]) / total)}%`;
    const text = `${part} ${duration(seconds[part])} (${share})`;
    return element("span", { title }, element("i", { className: part }), text);
  });
  return element("p", { className: "key quiet" }, entries);
}

function row(launch, chosen, choose) {
  const { number, started, ranks, firstStep, lastStep, outcome, cause } = launch;
  const pick = button(`launch ${number}`, () => choose(number), `Launch ${number}`);
  pick.ariaPressed = number === chosen;
  const steps = firstStep === null ? "–" : [...new Set([firstStep, lastStep])].map(count).join("–");
  const numbers = [duration(lasted(launch)), ranks === null ? "–" : count(ranks), steps];
  return element(
    "tr",
    { className: number === chosen ? "chosen" : "" },
    element("td", {}, pick),
    element("td", {}, element("time", {}, started ? moment(started) : "–")),
    numbers.map((text) => element("td", { className: "number" }, text)),
    element("td", {}, element("span", { className: `state ${outcome}` }, outcome)),
    element("td", { className: "cause", title: cause ?? "" }, cause),
  );
}

function headings() {
  const heading = (title, className = "") => element("th", { className }, title);
  const numbers = ["Lasted", "Ranks", "Steps"].map((title) => heading(title, "number"));
  const last = [heading("Outcome"), heading("Cause")];
  return element("thead", {}, element("tr", {}, element("td"), heading("Started"), numbers, last));
}

/** Return the parts of the card: what stays in view, and the table, which scrolls. */
export function timeline({ summary, seconds, launches }, chosen, choose) {
  const rows = launches.toReversed().map((launch) => row(launch, chosen, choose));
  return {
    top: [element("h2", {}, summary), bar(launches, chosen, choose), legend(seconds)],
    table: launches.length > 1 && element("table", {}, headings(), element("tbody", {}, rows)),
  };
}
