// The Logs view: all ranks' lines by time. New ones come in below, and earlier ones on request.

import { button, checkbox, dropdown, element, field, ranksField, textBox } from "./dom.js";
import { moment } from "./format.js";

const LEVELS = [
  ["0", "All"],
  ["20", "Info and above"],
  ["30", "Warning and above, with stderr"],
  ["40", "Error and above"],
];
const PAGE = 200;
const MAX_LINES = 5000;

function compare(one, other) {
  const apart = one.id.map((part, at) => part - other.id[at]);
  return one.time - other.time || apart.find(Boolean) || 0;
}

export function lineRow({ time, rank, level, label, text }) {
  const tone = level >= 40 ? "error" : level >= 30 ? "warning" : "";
  return element(
    "div",
    { className: `line ${tone}` },
    element("time", {}, moment(time)),
    element("span", { className: "rank" }, `rank ${rank}`),
    element("span", { className: "level" }, label),
    element("span", { className: "text" }, text),
  );
}

export function logsView(screen) {
  const { settings } = screen;
  const list = element("div");
  const earlierButton = button("earlier", showEarlier, "Earlier lines");
  const progress = element("span", { role: "status" });
  const box = element(
    "div",
    { className: "card log", role: "log", tabIndex: 0 },
    element("div", { className: "earlier" }, earlierButton, progress),
    list,
  );
  const follow = checkbox("Follow new lines", !settings.isPaused, (isOn) => {
    if (isOn) box.scrollTop = box.scrollHeight;
    screen.change({ isPaused: !isOn });
  });
  /**
   * What is shown: for which filter, its lines by id, how far it reaches either way, and how many
   * more lines are `wanted`. One answer may have too few, since it searches only so far.
   */
  let shown = null;

  function showEarlier() {
    if (shown) shown.wanted = Math.max(shown.wanted, 0) + PAGE;
    screen.reload();
  }

  function isSearching() {
    return Boolean(shown?.earlier) && shown.wanted > 0;
  }

  /** Put each new line in its place. Those that are there stay, and so does a selection. */
  function add(lines) {
    for (const line of lines.filter((own) => !shown.lines.has(String(own.id)))) {
      shown.lines.set(String(line.id), { ...line, row: lineRow(line) });
    }
    let next = null;
    for (const line of [...shown.lines.values()].sort(compare).reverse()) {
      if (line.row.parentNode !== list) list.insertBefore(line.row, next);
      next = line.row;
    }
  }

  function showReach() {
    const reached = moment(Number.parseInt(shown.earlier, 10) / 1000);
    earlierButton.parentNode.hidden = !shown.earlier;
    earlierButton.hidden = !shown.lines.size;
    progress.textContent = isSearching() ? `Searching the lines before ${reached}…` : "";
  }

  async function loadEarlier(filter) {
    const page = await screen.ask("logs", { ...filter, before: shown.earlier });
    const fromBottom = box.scrollHeight - box.scrollTop;
    add(page.lines);
    shown.earlier = page.earlier;
    shown.wanted -= page.lines.length;
    showReach();
    box.scrollTop = box.scrollHeight - fromBottom;
  }

  async function loadLatest(filter) {
    const page = await screen.ask("logs", { ...filter, since: shown?.newest });
    const isAtEnd = !shown || box.scrollHeight - box.scrollTop - box.clientHeight < 8;
    const reachesBack =
      shown && (!page.earlier || Number.parseInt(page.earlier, 10) <= shown.newest);
    if (!reachesBack || shown.lines.size > MAX_LINES) {
      // Adding this page would leave a gap, or too much. Begin anew, unless the user is reading.
      if (!isAtEnd) {
        follow.control.checked = false;
        return screen.remember({ isPaused: true });
      }
      shown = { filter: JSON.stringify(filter), lines: new Map(), earlier: page.earlier };
      shown.wanted = PAGE - page.lines.length;
      list.replaceChildren();
    }
    shown.newest = page.newest;
    add(page.lines);
    box.hidden = false;
    showReach();
    if (isAtEnd) box.scrollTop = box.scrollHeight;
  }

  async function load() {
    const { ranks, launch, level, text } = settings;
    const filter = { ranks, launch, level, text };
    if (shown?.filter !== JSON.stringify(filter)) shown = null;
    const searches = isSearching();
    if (searches) await loadEarlier(filter);
    else if (!shown || !settings.isPaused) await loadLatest(filter);
    // A search takes a load for each answer, so that a new filter ends it. Then new lines are due.
    if (searches || isSearching()) screen.reload();
    if (shown.lines.size || shown.earlier) return;
    if (ranks || launch || Number(level) || text) return "No line matches.";
    return "This run has saved no lines. get_logger, capture_console and tbmux run save them.";
  }

  const controls = element(
    "div",
    {},
    ranksField(screen),
    field(
      "Launch",
      textBox(settings.launch, "all, or like 3", (launch) => screen.change({ launch })),
    ),
    field(
      "Level",
      dropdown(LEVELS, settings.level, (level) => screen.change({ level })),
    ),
    field(
      "Text",
      textBox(settings.text, "any", (text) => screen.change({ text })),
    ),
    follow,
  );
  return { controls, content: box, load };
}
