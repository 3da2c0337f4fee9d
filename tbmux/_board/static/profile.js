// The Profile view: where a step's time goes, in one launch or beside another run's.

import { ask } from "./api.js";
import { dropdown, element, field, notice, Region } from "./dom.js";
import { count } from "./format.js";

const capital = (text) => text[0].toUpperCase() + text.slice(1);

/** The last column names ranks that stand out, and is left out if none does. */
function table({ heading, rows }) {
  const className = (at) => (at > 0 && at < heading.length - 1 ? "number" : "");
  const kept = (cells) => (rows.some((own) => own.at(-1)) ? cells : cells.slice(0, -1));
  const titles = kept(heading).map((text, at) =>
    element("th", { className: className(at) }, capital(text)),
  );
  const row = (cells, number) => {
    const isRest = number === rows.length - 1;
    const shown = cells.map((text, at) => (at || isRest ? text : element("code", {}, text)));
    const made = shown.map((content, at) => element("td", { className: className(at) }, content));
    return element("tr", { className: isRest ? "quiet" : "" }, made);
  };
  const head = element("thead", {}, element("tr", {}, titles));
  return element("table", {}, head, element("tbody", {}, rows.map(kept).map(row)));
}

function report(answer, other) {
  const { about, verdict, rows, more, notes } = answer;
  const basis =
    about.length > 1 ? `This: ${about[0]}. Other: ${other}, ${about[1]}` : capital(about[0]);
  return element(
    "section",
    { className: "card profile", ariaLabel: "Places" },
    element("h2", {}, verdict),
    element("p", { className: "quiet" }, `${basis}.`),
    rows.length > 0 && table(answer),
    more > 0 && notice(`${count(more)} more are in tbmux profile --json.`),
    notes.map((note) => element("p", { className: "quiet" }, note)),
  );
}

export function profileView(screen) {
  const { settings } = screen;
  const choices = new Region(element("div"));
  const shown = new Region(element("div"));

  function showChoices(launches, runs) {
    const numbers = Array.from({ length: launches }, (_, at) => [launches - at, launches - at]);
    const picker = (name, options) => {
      const made = dropdown(options, settings[name], (own) =>
        screen.change({ [name]: own || null }),
      );
      return Object.assign(made, { name });
    };
    choices.show([launches, runs], () => [
      launches > 1 && field("Launch", picker("launch", [["", "The latest"], ...numbers])),
      field("Compare with", picker("other", [["", "No other run"], ...runs.map((r) => [r, r])])),
    ]);
  }

  async function load() {
    const { runs } = await ask("runs");
    const { launch, other } = settings;
    const answer = await screen.ask("profile", { launch, other });
    showChoices(answer.launches, runs);
    shown.show([answer, other], () => report(answer, other));
  }

  return { controls: choices.element, content: shown.element, load, followsTheClock: true };
}
