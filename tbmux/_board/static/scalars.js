// The Scalars view: its controls, and what clicks and drags in the figure do.

import { button, checkbox, div, dropdown, element, field, Region, textBox } from "./dom.js";
import { figure, RANK_COLOURS } from "./figure.js";
import { count, value } from "./format.js";
import { cellAt, markedCells, ORDERS, wideRange } from "./heatmap.js";
import { loadPlotly } from "./plotly.js";
import { TagPicker } from "./tags.js";

const NO_ZOOM = { firstStep: null, lastStep: null, top: null, bottom: null };
const DOUBLE_CLICK_MILLISECONDS = 300;

/** Turn the ranges of a drag into whole steps, and places in the order of the ranks. */
function zoomOf(ranges) {
  const [left, right] = [ranges["xaxis.range[0]"], ranges["xaxis.range[1]"]];
  const [lower, upper] = [ranges["yaxis.range[0]"], ranges["yaxis.range[1]"]];
  const zoom = {};
  if (left !== undefined) zoom.firstStep = Math.floor(left);
  if (right !== undefined) zoom.lastStep = Math.ceil(right);
  if (upper !== undefined) zoom.top = Math.max(Math.floor(upper), 0);
  if (lower !== undefined) zoom.bottom = Math.max(Math.ceil(lower) - 1, 0);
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
  return `${parts.length ? binned : ""}Click a cell to draw its rank below. Drag to zoom.`;
}

function absences(drawn) {
  const absent = drawn.filter(({ curve }) => !curve.step.length);
  return absent.map(({ rank }) => `Rank ${rank} has no point in these steps. `).join("");
}

export function scalarsView(screen) {
  const { settings } = screen;
  const picker = new TagPicker(screen, "scalars", {
    label: "Tag",
    setting: "tag",
    onpick: NO_ZOOM,
  });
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
  const logarithmic = checkbox("Logarithmic curves", false, (isLogarithmic) => {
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
    logarithmic,
    button("reset", resetZoom, "Reset zoom"),
  );

  const title = element("h2");
  const marks = new Region(div("marks"));
  const plot = element("div", { className: "plot", role: "img" });
  const hint = element("p", { className: "quiet" });
  const content = element("section", { className: "card" }, title, marks.element, plot, hint);
  let plotly = null;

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
      const zoom = zoomOf(ranges);
      if (Object.keys(zoom).length) screen.change(zoom);
    });
  }

  function showMarks(map) {
    const cells = markedCells(map).map((index) => cellAt(map, index));
    const mark = ({ rank, step, value: own }) => {
      const text = `Rank ${rank}: ${value(own)} at step ${count(step)}`;
      const made = button(`mark ${rank} ${Number.isFinite(own)}`, () => toggle(rank), text);
      made.ariaPressed = Boolean(settings.drawn?.includes(rank));
      made.className = Number.isFinite(own) ? "" : "nonfinite";
      return made;
    };
    // Of two ranks that differ all the time, neither is the odd one.
    const none = map.rows.total > 2 ? "No rank is far from the others." : "";
    marks.show([cells, settings.drawn, none], () => {
      const label = cells.length ? "Furthest from the others:" : none;
      return [element("span", { className: "quiet" }, label), cells.map(mark)];
    });
  }

  async function load() {
    for (const box of stepBoxes) {
      if (box !== document.activeElement) box.value = settings[box.name] ?? "";
    }
    const tag = (await picker.load())?.tag;
    if (tag === undefined)
      return settings.tagFilter ? "No tag matches." : "This run has no scalars yet.";
    const { firstStep, lastStep, top, bottom, group, drawn: ranks = [] } = settings;
    const steps = { tag, firstStep, lastStep };
    const curveOf = async (rank) => ({
      rank,
      curve: await screen.ask("curve", { ...steps, rank }),
    });
    const [Plotly, map, ...drawn] = await Promise.all([
      loadPlotly(),
      screen.ask("heatmap", { ...steps, top, bottom, group }),
      ...ranks.map(curveOf),
    ]);
    if (!map.columns.length) return "This tag has no point in these steps. Reset the zoom.";
    if (document.querySelector(".dragcover")) return; // a redraw would end the user's drag
    // Two ranks are equally far from each other, so their values say more.
    colourBy.value = settings.colourBy ?? (map.rows.total < 3 ? "value" : "distance");
    const isWide = Boolean(wideRange([...map.curve.low, ...map.curve.high]));
    logarithmic.control.checked = settings.isLogarithmic ?? isWide;
    const look = { group, colourBy: colourBy.value, isLogarithmic: logarithmic.control.checked };
    [title.textContent, hint.textContent] = [tag, absences(drawn) + caption(map)];
    plot.ariaLabel = `Heat map of ${tag}, by rank and step`;
    showMarks(map);
    content.hidden = false; // Plotly has to know its width
    await Plotly.react(plot, figure(map, drawn, look));
    if (!plotly) listen();
    plotly = Plotly;
  }

  return { controls, content, load, close: () => plotly?.purge(plot) };
}
