// The Samples view: one slider, and a row for each utterance or picture. The server draws the
// table, from the template that the exported page uses too.

import { ask } from "./api.js";
import {
  checkbox,
  div,
  dropdown,
  element,
  field,
  notice,
  pager,
  Region,
  ranksField,
  textBox,
} from "./dom.js";
import { count } from "./format.js";
import { StepSlider } from "./slider.js";
import { state } from "./state.js";
import { Player } from "./table.js";

const MAX_OTHER_RUNS = 5;
const COLUMNS = [
  ["steps", "Steps"],
  ["runs", "Runs"],
  ["ranks", "Ranks"],
];
/** The settings that the server takes as they are. */
const SETTINGS = "columns count beside sort at since order text pattern ranks page".split(" ");

function named(name, control) {
  return field(name, Object.assign(control, { name }));
}

function columnControls(screen, runs) {
  const { settings } = screen;
  const others = [settings.others ?? []].flat();
  const change = (changes) => screen.change({ ...changes, at: null, page: 0 });
  const compare = (names) => change({ others: names, columns: names.length ? "runs" : null });
  const free = runs.filter((name) => name !== state.run && !others.includes(name));
  const choices = [["", "Choose a run…"], ...free.map((name) => [name, name])];
  const counts = [1, 2, 3, 4, 5, 6].map((number) => [number, number]);
  const columns = settings.columns ?? "steps";
  return [
    named(
      "Columns",
      dropdown(COLUMNS, columns, (chosen) => change({ columns: chosen })),
    ),
    free.length > 0 &&
      others.length < MAX_OTHER_RUNS &&
      named(
        "Compare with",
        dropdown(choices, "", (name) => compare([...others, name])),
      ),
    columns === "runs" &&
      others.map((name) => checkbox(name, true, () => compare(others.filter((o) => o !== name)))),
    columns === "steps" &&
      !settings.beside &&
      named(
        "Steps side by side",
        dropdown(counts, settings.count ?? 3, (chosen) => change({ count: Number(chosen) })),
      ),
  ];
}

function sortControls(screen, { numbers = [], columns = [] }) {
  const { sort, order, at, since } = screen.settings;
  const change = (changes) => screen.change({ ...changes, page: 0 });
  const isChange = (since ?? null) !== null && columns.length > 1;
  const choices = [[JSON.stringify([null, false, "highest"]), "Name"]];
  for (const label of numbers) {
    for (const byChange of columns.length > 1 ? [false, true] : [false]) {
      for (const first of ["highest", "lowest"]) {
        const name = `${byChange ? "Change in " : ""}${label}, ${first} first`;
        choices.push([JSON.stringify([label, byChange, first]), name]);
      }
    }
  }
  const pick = (choice) => {
    const [label, byChange, first] = JSON.parse(choice);
    change({ sort: label, order: first, since: byChange ? (since ?? 0) : null });
  };
  const isSorted = numbers.includes(sort);
  const chosen = isSorted ? JSON.stringify([sort, isChange, order ?? "highest"]) : null;
  const column = (name, setting, place) =>
    named(
      name,
      dropdown([...columns.entries()], Math.min(place ?? Infinity, columns.length - 1), (own) =>
        change({ [setting]: Number(own) }),
      ),
    );
  return [
    numbers.length > 0 && named("Sort by", dropdown(choices, chosen, pick)),
    isSorted &&
      columns.length > 1 &&
      div(
        "pair",
        isChange && column("From", "since", since),
        column(isChange ? "To" : "In", "at", at),
      ),
  ];
}

function remarks(settings, { html, absent, moreColumns, page }) {
  const lack = `${count(absent)} more ${absent > 1 ? "have" : "has"} nothing at these steps.`;
  const narrow = "more columns differ. Name fewer ranks to see them.";
  return [
    !html &&
      notice(settings.text ? "No sample matches the filter." : "No sample is in these columns."),
    moreColumns > 0 && notice(`${count(moreColumns)} ${narrow}`, "warning"),
    html &&
      element(
        "span",
        { className: "quiet" },
        `${count(page.total)} sample${page.total > 1 ? "s" : ""}. `,
        absent > 0 && !settings.text && lack,
      ),
  ];
}

export function samplesView(screen) {
  const { settings } = screen;
  const slider = new StepSlider(screen);
  const table = div("table");
  const player = new Player(table);
  const [choices, sorting, footer] = ["", "", "footer"].map((name) => new Region(div(name)));
  const box = (label, setting, placeholder) =>
    field(
      label,
      textBox(settings[setting], placeholder, (text) =>
        screen.change({ [setting]: text, page: 0 }),
      ),
    );
  const beside = box("Or beside these steps", "beside", "like 1000,5000");
  let shown = {};
  let entry = null; // how the keyboard has left the page before

  function draw(answer, choice) {
    slider.show(answer);
    sorting.show([answer.numbers, answer.columns, settings], () => sortControls(screen, answer));
    // What a live run adds has to wait until the clip is over.
    if (choice === shown.choice && player.isPlaying) return;
    if (answer.html !== shown.html) player.replace(answer.html);
    const order = JSON.stringify([answer.page.number, settings.sort, settings.order, settings.at]);
    if (order !== shown.order) table.scrollTop = 0;
    if (entry) player.enter(entry);
    [shown, entry] = [{ ...answer, choice, order }, null];
    footer.show([answer.page, answer.absent, answer.moreColumns, settings.text], () => [
      remarks(settings, answer),
      pager(answer.page, (page) => screen.change({ page })),
    ]);
  }

  async function load() {
    const place = slider.place;
    const step = settings.step ?? (player.isPlaying ? shown.step : null);
    const asked = Object.fromEntries(SETTINGS.map((name) => [name, settings[name]]));
    const others = settings.columns === "runs" ? JSON.stringify(settings.others ?? []) : null;
    beside.hidden = (settings.columns ?? "steps") !== "steps";
    const answering = screen.ask("samples", { ...asked, others, step, place });
    const listing = ask("runs").then(({ runs }) =>
      choices.show([runs, settings], () => columnControls(screen, runs)),
    );
    const [answer] = await Promise.all([answering, listing]);
    if (!answer.steps) {
      player.pause();
      if (settings.pattern) return "No clip's or image's tag matches the pattern.";
      return `This run has no clips or images ${settings.ranks ? "from these ranks" : "yet"}.`;
    }
    if (place === slider.place) draw(answer, JSON.stringify([asked, others, answer.step]));
  }

  table.addEventListener("ended", () => screen.reload({ quietly: true }), { capture: true });
  table.addEventListener("click", ({ target }) => {
    const { label, column } = target.closest(".score")?.dataset ?? {};
    if (!column) return;
    const at = Number(column) + 1 < shown.columns.length ? Number(column) : null;
    const isAgain = label === settings.sort && at === (settings.at ?? null);
    const order = isAgain && settings.order !== "lowest" ? "lowest" : "highest";
    screen.change({ sort: label, at, since: null, order, page: 0 });
  });
  table.addEventListener("pastend", ({ detail }) => {
    const { number, size, total } = shown.page;
    const page = number + detail.down;
    if (page < 0 || page * size >= total) return;
    entry = detail;
    screen.change({ page });
  });
  table.addEventListener("keydown", ({ key }) => {
    const by = { ",": -1, ".": 1 }[key];
    if (by) slider.move(by);
  });

  const controls = element(
    "div",
    {},
    box("Filter", "text", "a name, or words of a text"),
    sorting.element,
    choices.element,
    beside,
    ranksField(screen),
    box("Pattern, if the samples are wrong", "pattern", "like val/{sample}/*"),
  );
  const content = div("listening", slider.element, table, footer.element);
  return {
    controls,
    content,
    load,
    close: () => player.pause(),
    get followsTheClock() {
      return settings.columns === "runs"; // another run may grow
    },
  };
}
