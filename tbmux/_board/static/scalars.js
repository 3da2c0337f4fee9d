// The Scalars view: its controls, and what clicks and drags in the figure do.

import { button, checkbox, div, dropdown, element, field, Region, textBox } from "./dom.js";
import { curveValues, figure, RANK_COLOURS } from "./figure.js";
import { Findings } from "./findings.js";
import { count, value } from "./format.js";
import { cellAt, ORDERS, ringedCells } from "./heatmap.js";
import { loadPlotly } from "./plotly.js";
import { isWide, LINEAR, logarithmic } from "./scale.js";
import { TagPicker } from "./tags.js";

const NO_VALUE_ZOOM = { lowest: null, highest: null };
const NO_ZOOM = { firstStep: null, lastStep: null, top: null, bottom: null, ...NO_VALUE_ZOOM };
const DOUBLE_CLICK_MILLISECONDS = 300;

/** Turn the ranges of a drag into whole steps, places in the order of the ranks, and values. */
function zoomOf(ranges, scale) {
  const [left, right] = [ranges["xaxis.range[0]"], ranges["xaxis.range[1]"]];
  const [lower, upper] = [ranges["yaxis.range[0]"], ranges["yaxis.range[1]"]];
  const [lowest, highest] = [ranges["yaxis2.range[0]"], ranges["yaxis2.range[1]"]];
  const zoom = {};
  if (left !== undefined) zoom.firstStep = Math.floor(left);
  if (right !== undefined) zoom.lastStep = Math.ceil(right);
  if (upper !== undefined) zoom.top = Math.max(Math.floor(upper), 0);
  if (lower !== undefined) zoom.bottom = Math.max(Math.ceil(lower) - 1, 0);
  if (lowest !== undefined) zoom.lowest = scale.from(lowest);
  if (highest !== undefined) zoom.highest = scale.from(highest);
  return zoom;
}

/** Read a text like "0-2, 17", as far as there are colours. */
function ranksIn(text) {
  const ranks = [...text.matchAll(/(\d+)(?:-(\d+))?/g)].flatMap(([, first, last = first]) =>
    RANK_COLOURS.map((_, at) => Number(first) + at).filter((rank) => rank <= Number(last)),
  );
  return [...new Set(ranks)].slice(0, RANK_COLOURS.length);
}

function caption({ stepsInAColumn, rows }) {
  const ranksInARow = Math.max(...rows.ranks.map((_, at) => rows.edges[at + 1] - rows.edges[at]));
  const parts = [
    ranksInARow > 1 && `${count(ranksInARow)} ranks`,
    stepsInAColumn > 1 && `${count(stepsInAColumn)} steps`,
  ].filter(Boolean);
  const binned = `Each cell shows the most unusual point of ${parts.join(" and ")}. `;
  return `${parts.length ? binned : ""}Click a cell to draw its rank below. Drag in the map or the curves to zoom.`;
}

function absences(drawn) {
  const absent = drawn.filter(({ curve }) => !curve.step.length);
  return absent.map(({ rank }) => `Rank ${rank} has no point in these steps. `).join("");
}

export function scalarsView(screen) {
  const { settings } = screen;
  const picker = new TagPicker(screen, NO_VALUE_ZOOM);
  const colourings = [
    ["distance", "Distance from the other ranks"],
    ["value", "Value"],
  ];
  const colourBy = dropdown(colourings, settings.colourBy, (own) =>
    screen.change({ colourBy: own }),
  );
  const regroup = (group) => screen.change({ group, top: null, bottom: null });
  const drawnBox = textBox(settings.drawn?.join(", "), "like 0-2, 17", (text) => {
    screen.change({ drawn: ranksIn(text ?? "") });
  });
  const stepBoxes = ["firstStep", "lastStep"].map((name) => {
    const box = element("input", { type: "number", name, placeholder: name.slice(0, -4) });
    box.onchange = () =>
      screen.change({ [name]: box.value ? Math.round(box.valueAsNumber) : null });
    return box;
  });
  const logBox = checkbox("Logarithmic curves", false, (isLogarithmic) => {
    screen.change({ isLogarithmic });
  });
  const resetZoom = () => screen.change(NO_ZOOM);
  const controls = element(
    "div",
    {},
    picker.element,
    field("Colour", colourBy),
    field("Rows", dropdown(ORDERS, settings.group, regroup)),
    field("Ranks to draw", drawnBox),
    div("pair", field("From step", stepBoxes[0]), field("To step", stepBoxes[1])),
    logBox,
    button("reset", resetZoom, "Reset zoom"),
  );

  const title = element("h2");
  const marks = new Region(div("marks"));
  const plot = element("div", { className: "plot", role: "img" });
  const hint = element("p", { className: "quiet" });
  const content = element("section", { className: "card" }, title, marks.element, plot, hint);
  let plotly = null;
  let shown = null;
  const findings = new Findings(screen, () => {
    picker.markOdd(findings.oddTags);
    if (!content.hidden) draw();
  });

  function toggle(rank) {
    const before = settings.drawn ?? [];
    const after = before.includes(rank) ? before.filter((own) => own !== rank) : [...before, rank];
    const drawn = after.slice(-RANK_COLOURS.length);
    drawnBox.value = drawn.join(", ");
    screen.change({ drawn });
  }

  function listen() {
    let timer;
    plot.addEventListener("pointerdown", () => {
      for (const box of stepBoxes) box.blur(); // or it would keep its number through a zoom
    });
    plot.on("plotly_click", ({ points: [{ customdata: rank }] }) => {
      clearTimeout(timer);
      if (Number.isInteger(rank)) timer = setTimeout(toggle, DOUBLE_CLICK_MILLISECONDS, rank);
    });
    plot.on("plotly_doubleclick", () => {
      setTimeout(() => clearTimeout(timer)); // Plotly reports the second click after this
      resetZoom();
    });
    plot.on("plotly_relayout", (ranges) => {
      const zoom = zoomOf(ranges, shown.look.scale);
      if (Object.keys(zoom).length) screen.change(zoom);
    });
  }

  function showMarks({ map }, ringed, found) {
    const cells = ringed.map((ring) => ({ ...ring, ...cellAt(map, ring.index) }));
    const mark = ({ who, message = "", since, rank, step, value: own }) => {
      const lasting = Number.isInteger(since) ? `, and apart since step ${count(since)}` : "";
      const text = `${who}: ${value(own)} at step ${count(step)}${lasting}`;
      const made = button(`mark ${rank} ${step}`, () => toggle(rank), text);
      made.ariaPressed = Boolean(settings.drawn?.includes(rank));
      made.className = Number.isFinite(own) ? "" : "nonfinite";
      return Object.assign(made, { title: message });
    };
    // Of two ranks that differ all the time, neither is the odd one.
    const verdict = found ? "No rank stands out." : (findings.failure ?? "Comparing the ranks…");
    const label = cells.length ? "Stands out:" : map.rows.total > 2 && verdict;
    marks.show([cells, settings.drawn, label], () => [
      label && element("span", { className: "quiet" }, label),
      cells.map(mark),
    ]);
  }

  /** Draw what was loaded last. The findings come later, and often change nothing. */
  async function draw() {
    if (document.querySelector(".dragcover")) return; // a redraw would end the user's drag
    const { Plotly, tag, map, drawn, look } = shown;
    const found = findings.of(tag);
    const ringed = ringedCells(map, found ?? []);
    showMarks(shown, ringed, found);
    if (shown.rings === JSON.stringify(ringed)) return;
    shown.rings = JSON.stringify(ringed);
    await Plotly.react(plot, figure(map, drawn, ringed, look));
    if (!plotly) listen();
    plotly = Plotly;
  }

  async function load() {
    findings.wait();
    for (const box of stepBoxes) {
      if (box !== document.activeElement) box.value = settings[box.name] ?? "";
    }
    const tag = await picker.load();
    if (tag === undefined)
      return settings.tagFilter ? "No tag matches." : "This run has no scalars yet.";
    const { firstStep, lastStep, top, bottom, group, lowest, highest } = settings;
    const ranks = settings.drawn ?? [];
    const steps = { tag, firstStep, lastStep };
    const question = { ...steps, top, bottom, group };
    const curveOf = async (rank) => ({
      rank,
      curve: await screen.ask("curve", { ...steps, rank }),
    });
    const [Plotly, map, ...drawn] = await Promise.all([
      loadPlotly(),
      screen.ask("heatmap", question),
      ...ranks.map(curveOf),
    ]);
    if (!map.columns.length) return "This tag has no point in these steps. Reset the zoom.";
    // Two ranks are equally far from each other, so their values say more.
    colourBy.value = settings.colourBy ?? (map.rows.total < 3 ? "value" : "distance");
    const values = curveValues(map);
    logBox.control.checked = settings.isLogarithmic ?? isWide(values);
    const scale = logBox.control.checked ? logarithmic(values) : LINEAR;
    const look = { group, colourBy: colourBy.value, scale, lowest, highest };
    [title.textContent, hint.textContent] = [tag, absences(drawn) + caption(map)];
    plot.ariaLabel = `Heat map of ${tag}, by rank and step`;
    content.hidden = false; // Plotly has to know its width
    shown = { Plotly, tag, map, drawn, look };
    await draw();
    findings.follow(question);
  }

  function close() {
    findings.close();
    plotly?.purge(plot);
  }

  return { controls, content, load, close };
}
