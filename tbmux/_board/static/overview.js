// The Overview: the run's launches, and of one of them what is wrong and what each rank is doing.

import { button, element, notice, pager, Region, ranksField } from "./dom.js";
import { count, duration, gigabytes } from "./format.js";
import { lineRow } from "./logs.js";
import { timeline } from "./timeline.js";

const LAST_LINES = 12;
const PATIENCE_MILLISECONDS = 300;
const BARS = "▁▂▃▄▅▆▇█";

const ORIGINS = {
  stock: {
    title: "Not logged with tbmux",
    why: "Plain event files do not tell whether a job still runs, or how it ended.",
  },
  archive: {
    title: "An archive",
    why:
      "Its rank files are gone, so this is its merged stream: one rank, with the tags that " +
      "TensorBoard shows. That does not tell how the job ended.",
  },
};
const TAG_KINDS = { scalars: "Scalars", audio: "Audio", images: "Images" };

const COLUMNS = [
  { key: "rank", title: "Rank", isNumber: true },
  { key: "host", title: "Host" },
  { key: "state", title: "State", show: stateLabel },
  { key: "step", title: "Step", isNumber: true, show: count },
  { key: "rate", title: "Steps/s", isNumber: true, show: (rate) => rate.toFixed(rate < 1 ? 3 : 2) },
  { key: "memory", title: "Memory", isNumber: true, show: gigabytes },
  { key: "place", title: "Where it is", show: (place) => element("code", {}, place) },
];

function stateLabel(state, text = state) {
  return element("span", { className: `state ${state}` }, text);
}

function headline({ launch, launches, states, step, totalSteps, elapsed, remaining }) {
  const progress = [
    step !== null && `step ${count(step)}${totalSteps ? ` of ${count(totalSteps)}` : ""}`,
    elapsed !== null && `${duration(elapsed)} elapsed`,
    remaining !== null && `about ${duration(remaining)} to go`,
  ];
  const total = Object.values(states).reduce((sum, number) => sum + number, 0);
  return [
    launches > 1 && element("strong", {}, `Launch ${launch} of ${count(launches)}`),
    element("strong", {}, `${count(total)} ${total === 1 ? "rank" : "ranks"}`),
    Object.entries(states).map(([state, n]) => stateLabel(state, `${count(n)} ${state}`)),
    element("span", { className: "quiet" }, progress.filter(Boolean).join(", ")),
  ];
}

/** What stands in for the launches and the ranks, where there are only event files. */
function contents({ origin, tags }) {
  const { title, why } = ORIGINS[origin];
  const line = (label, number, where = "") =>
    number > 0 &&
    element("li", {}, `${label}: ${count(number)} ${number === 1 ? "tag" : "tags"}${where}`);
  const lines = [
    ...Object.entries(TAG_KINDS).map(([kind, label]) => line(label, tags[kind])),
    line("Other kinds", tags.other, ", in TensorBoard's own tabs"),
  ];
  return element(
    "section",
    { className: "card contents", ariaLabel: "Contents" },
    element("h2", {}, title),
    lines.some(Boolean) ? element("ul", {}, lines) : element("p", {}, "It has logged nothing."),
    element("p", { className: "quiet" }, why),
  );
}

function findingRow(finding, number, screen, openRank) {
  const { kind, message, tag, ranks, isScalar } = finding;
  const plot = () => screen.goTo("scalars", { tag: { tag, kind: "scalars" }, drawn: ranks });
  return element(
    "li",
    {},
    element("span", { className: "kind" }, kind.replace("_", " ")),
    element("span", { className: "message" }, message),
    isScalar
      ? button(`finding ${number}`, plot, "Show heat map")
      : openRank &&
          ranks.length > 0 &&
          button(`finding ${number}`, () => openRank(ranks[0]), `Show rank ${ranks[0]}`),
  );
}

function bottleneckRow({ kind, message }, showProfile) {
  return element(
    "li",
    {},
    element("span", { className: "kind" }, kind),
    element("span", { className: "message" }, message),
    button(`bottleneck ${kind}`, showProfile, "Show profile"),
  );
}

/** "1.2 GB ▁▂▄█ 30.1 GB" */
function growth(sizes) {
  const most = Math.max(...sizes, 1);
  const bars = sizes.map((size) => BARS[Math.round((size / most) * (BARS.length - 1))]).join("");
  return `${gigabytes(sizes[0])} ${bars} ${gigabytes(sizes.at(-1))}`;
}

function details(answer, close) {
  const { rank, host, state, coordinates, traceback, stack, places, memoryOverTime } = answer;
  const seat = Object.entries(coordinates ?? {}).map(([name, place]) => `${name} ${place}`);
  const part = (title, body) => [element("h3", {}, title), element("pre", { tabIndex: 0 }, body)];
  const shares = places.map(({ share, place }) => {
    return `${(100 * share).toFixed(0).padStart(3)}%  ${place}`;
  });
  const title = element("h2", {}, `Rank ${rank}${host ? ` on ${host}` : ""}`);
  return element(
    "section",
    { className: "card details", ariaLabel: `Rank ${rank}` },
    element("header", {}, title, stateLabel(state), button("close", close, "Close")),
    seat.length > 0 && part("Its place in the process groups", seat.join(", ")),
    traceback && part("Traceback", traceback),
    stack && part("Last known stack of its main thread", stack.join("\n")),
    shares.length > 0 && part("Where its time went, in the last minute", shares.join("\n")),
    memoryOverTime.length > 1 && part("Its memory, from start to end", growth(memoryOverTime)),
    !(traceback || stack || shares.length) && notice("It has recorded no stack and no error."),
  );
}

function table(ranks, screen, openRank) {
  const { sort = "rank", descending = false } = screen.settings;
  const columns = COLUMNS.filter(({ key }) => key === sort || ranks.some((r) => r[key] !== null));
  const heading = ({ key, title, isNumber }) => {
    const order = key === sort ? (descending ? "descending" : "ascending") : null;
    const onclick = () => screen.change({ sort: key, descending: order === "ascending", page: 0 });
    const properties = { className: isNumber ? "number" : "", ariaSort: order };
    return element("th", properties, button(key, onclick, title));
  };
  const row = (rank) => {
    const cells = columns.map(({ key, isNumber, show = String }) => {
      const content = rank[key] === null ? "–" : show(rank[key]);
      return element("td", { className: isNumber ? "number" : "" }, content);
    });
    const more = button(`rank ${rank.rank}`, () => openRank(rank.rank), "Details");
    more.ariaLabel = `Details of rank ${rank.rank}`;
    return element("tr", {}, cells, element("td", { className: "number" }, more));
  };
  const head = element("thead", {}, element("tr", {}, columns.map(heading), element("td")));
  return element("table", {}, head, element("tbody", {}, ranks.map(row)));
}

export function overviewView(screen) {
  const { settings } = screen;
  const summary = new Region(element("div"));
  const launches = new Region(element("div", { className: "launches" }));
  const history = element("section", { className: "card", ariaLabel: "Launches", hidden: true });
  history.append(summary.element, launches.element);
  const described = new Region(element("div"));
  const lastLines = new Region(element("div"));
  const top = new Region(element("p", { className: "headline" }));
  const findings = new Region(element("section", { ariaLabel: "Findings" }));
  const opened = new Region(element("div"));
  const ranks = new Region(element("section", { className: "card", ariaLabel: "All ranks" }));
  let opener = null;
  let isJustOpened = false;

  function openRank(rank) {
    [opener, isJustOpened] = [document.activeElement.name, true];
    screen.change({ opened: rank });
  }

  function closeRank() {
    document.getElementsByName(opener)[0]?.focus();
    screen.change({ opened: null });
  }

  function showFindings({ origin, findings: found, moreFindings, bottlenecks, problems }) {
    const showProfile = () => screen.goTo("profile", { launch: settings.launch });
    findings.show([origin, found, moreFindings, bottlenecks, problems], () => {
      const costs = bottlenecks.map((bottleneck) => bottleneckRow(bottleneck, showProfile));
      const onrank = origin === "ranks" && openRank;
      const rows = found.map((finding, number) => findingRow(finding, number, screen, onrank));
      return [
        rows.length
          ? element("ul", { className: "card findings" }, rows)
          : origin === "ranks" && notice("No findings: no rank stands out."),
        moreFindings > 0 && notice(`${count(moreFindings)} more are in tbmux status --json.`),
        costs.length > 0 && element("ul", { className: "card findings bottlenecks" }, costs),
        problems.map((problem) => notice(problem, "warning")),
      ];
    });
  }

  /** The latest launch is chosen as such, so that the view goes on to the next one. */
  function showHistory(answer, chosen) {
    const latest = answer.launches.at(-1).number;
    const choose = (number) =>
      screen.change({ launch: number === latest ? null : number, page: 0, opened: null });
    const parts = timeline(answer, chosen, choose);
    summary.show([answer, chosen], () => parts.top);
    launches.show([answer.launches, chosen], () => parts.table);
    history.hidden = false;
  }

  function showLastLines({ lines }, launch) {
    const all = button("all lines", () => screen.goTo("logs", { launch }), "All its lines");
    const header = element("header", {}, element("h2", {}, `Last lines of launch ${launch}`), all);
    const last = lines.slice(-LAST_LINES);
    const card = () => element("section", { className: "card details" }, header, last.map(lineRow));
    lastLines.show([last, launch], () => last.length > 0 && card());
  }

  async function loadRanks(answer) {
    const { sort, descending, launch, opened: rank = null } = settings;
    content.classList.toggle("halted", answer.isHalted);
    top.show({ ...answer, ranks: null }, () => headline(answer));
    ranks.show([answer.ranks, answer.page, sort, descending], () => [
      answer.ranks.length ? table(answer.ranks, screen, openRank) : notice("No rank matches."),
      pager(answer.page, (number) => screen.change({ page: number })),
    ]);
    // A later launch may lack the rank. That must not keep the rest from showing.
    const more =
      rank === null ? null : await screen.ask("rank", { rank, launch }).catch(() => null);
    opened.show(more, () => more && details(more, closeRank));
    if (more && isJustOpened) {
      isJustOpened = false;
      opened.element.querySelector("button").focus();
      opened.element.scrollIntoView({ block: "nearest" });
    }
  }

  async function load() {
    const { sort, descending, page, launch, ranks: wanted } = settings;
    const answer = await screen.ask("overview", { sort, descending, page, launch, ranks: wanted });
    const hasRanks = answer.origin === "ranks";
    showFindings(answer);
    described.show(answer.tags ?? null, () => !hasRanks && contents(answer));
    for (const part of [controls, top.element, opened.element, ranks.element])
      part.hidden = !hasRanks;
    if (hasRanks) await loadRanks(answer);
    if (answer.launch === null) return;
    // The timeline moves all below it, so they appear together. A long history is not waited for.
    const timer = setTimeout(() => content.removeAttribute("hidden"), PATIENCE_MILLISECONDS);
    showHistory(await screen.ask("history").finally(() => clearTimeout(timer)), answer.launch);
    content.hidden = false;
    showLastLines(await screen.ask("logs", { launch: answer.launch }), answer.launch);
  }

  const regions = [described, top, findings, opened, ranks, lastLines].map(
    (region) => region.element,
  );
  const content = element("div", { className: "overview" }, history, regions);
  const controls = element("div", {}, ranksField(screen));
  return { controls, content, load, followsTheClock: true };
}
