// The Machines view: a heat map of ranks by time for each figure of the ranks' health.

import {
  button,
  div,
  dropdown,
  element,
  field,
  notice,
  Region,
  ranksField,
  textBox,
} from "./dom.js";
import { CONFIG, paper } from "./figure.js";
import { count, duration, gigabytes, moment } from "./format.js";
import { heatMap, hottestRows, mapHeight, ORDERS, rankAxis, rankLabel } from "./heatmap.js";
import { loadPlotly } from "./plotly.js";
import { colour } from "./theme.js";

const NO_ZOOM = { since: null, until: null };
const MARGIN = { l: 80, r: 100, t: 8, b: 28 };
const TICK_SECONDS = [1, 5, 15, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600];
const MAX_TICKS = 8;

// Colours cover at least `span`, so that a difference that means nothing does not look like one.
const percent = { show: (number) => `${count(number)}%`, span: 50 };
const bytes = { show: gigabytes, span: 2e9 };
const FIGURES = {
  cpu_percent: { title: "CPU, where 100% is one core", ...percent },
  memory_bytes: { title: "Memory", ...bytes },
  gpu_memory_bytes: { title: "GPU memory", ...bytes },
  utilization_percent: { title: "GPU utilisation", ...percent, limit: 100 },
  temperature_celsius: { title: "GPU temperature", show: (degrees) => `${degrees} °C`, span: 20 },
  clock_mhz: { title: "GPU clock", show: (rate) => `${count(rate)} MHz`, span: 400 },
};

function scale(values, { show, span, limit = Infinity }) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const width = Math.max(high - low, span);
  const zmin = Math.max(Math.min(Math.floor((low + high - width) / 2), limit - width), 0);
  const tickvals = [0, 0.5, 1].map((share) => zmin + Math.round(share * width));
  const colorscale = ["least", "middle", "most"].map((name, at) => [at / 2, colour(name)]);
  const colorbar = { tickvals, ticktext: tickvals.map(show) };
  return { zmin, zmax: zmin + width, colorscale, colorbar };
}

function timeAxis([left, right]) {
  const least = (right - left) / MAX_TICKS;
  const gap = TICK_SECONDS.find((own) => own >= least) ?? 86400 * Math.ceil(least / 86400);
  const tickvals = [];
  for (let at = Math.ceil(left / gap) * gap; at <= right; at += gap) tickvals.push(at);
  const ticktext = tickvals.map((at) => (gap < 86400 ? duration(at) : `${at / 86400} d`));
  return {
    range: [left, right],
    tickvals,
    ticktext,
    ticks: "outside",
    tickcolor: colour("border"),
  };
}

/** Return the rows whose colour is clearly not the median's, the most striking first. */
function strikingRows({ row, value }, { zmin, zmax }) {
  const median = [...value].sort((one, other) => one - other)[Math.floor(value.length / 2)];
  const share = (index) => Math.abs(value[index] - median) / (zmax - zmin);
  return hottestRows(row, (index) => (share(index) < 0.25 ? 0 : share(index)));
}

function figure(map, { rows, edges, writers, started }, group) {
  const look = FIGURES[map.figure];
  const text = (index) => {
    const when = `${duration(map.second[index])} in, at ${moment(started + map.second[index])}`;
    return `${rankLabel(writers[map.writer[index]])}<br>${when}: <b>${look.show(map.value[index])}</b>`;
  };
  const { colorbar, ...colours } = scale(map.value, look);
  const { trace, grid } = heatMap(rows, edges, map, { ...colorbar, ypad: 4, x: 1, xpad: 8 });
  const height = mapHeight(rows, group, 16);
  const axis = { showgrid: false, zeroline: false, automargin: true };
  return {
    data: [{ ...trace, ...colours, z: grid((index) => map.value[index]), text: grid(text) }],
    layout: {
      ...paper(),
      height: height + MARGIN.t + MARGIN.b,
      margin: MARGIN,
      xaxis: { ...axis, ...timeAxis([edges[0], edges.at(-1)]) },
      yaxis: {
        ...axis,
        ...rankAxis(rows, group, height, strikingRows(map, colours)),
        fixedrange: true,
      },
    },
    config: CONFIG,
  };
}

function caption({ launch, launches, rows, secondsInAColumn }) {
  const whose = rows.total > rows.ranks.length ? "of its row's most unusual rank " : "";
  return [
    `Time since ${launches > 1 ? `launch ${launch} of ${count(launches)}` : "the launch"} began.`,
    `Each cell is one record ${whose}from within ${duration(secondsInAColumn)}, and is empty if there is none.`,
    "Drag to zoom.",
  ].join(" ");
}

export function machinesView(screen) {
  const { settings } = screen;
  const resetZoom = () => screen.change(NO_ZOOM);
  const chooseLaunch = (launch) => screen.change({ launch, ...NO_ZOOM });
  const regroup = (group) => screen.change({ group });
  const controls = element(
    "div",
    {},
    ranksField(screen),
    field("Launch", textBox(settings.launch, "the latest, or like 3", chooseLaunch)),
    field("Rows", dropdown(ORDERS, settings.group, regroup)),
    button("reset", resetZoom, "Reset zoom"),
  );

  const top = new Region(element("div"));
  const cards = Object.entries(FIGURES).map(([name, { title }]) => {
    const ariaLabel = `Heat map of ${title}, by rank and time`;
    const plot = element("div", { className: "plot", role: "img", ariaLabel });
    const card = element("section", { className: "card" }, element("h2", {}, title), plot);
    return { name, plot, card, isListening: false };
  });
  const sections = cards.map(({ card }) => card);
  const content = element("div", {}, top.element, div("maps", sections));
  let plotly = null;

  function listen(plot) {
    plot.on("plotly_doubleclick", resetZoom);
    plot.on("plotly_relayout", ({ "xaxis.range[0]": since, "xaxis.range[1]": until }) => {
      if (since === undefined || until === undefined) return;
      screen.change({ since: Math.max(Math.floor(since), 0), until: Math.ceil(until) });
    });
  }

  function emptiness({ shareRead }) {
    if (shareRead < 1) return "Loading…";
    if (settings.since || settings.until) return "Nothing was recorded then. Reset the zoom.";
    return settings.ranks ? "No rank matches." : "This launch has recorded no health.";
  }

  async function load() {
    const { launch, ranks, group, since, until } = settings;
    const answer = await screen.ask("machines", { launch, ranks, group, since, until });
    plotly = await loadPlotly();
    view.followsTheClock = answer.shareRead < 1; // each answer reads on
    if (!answer.maps.length) return emptiness(answer);
    if (document.querySelector(".dragcover")) return; // a redraw would end the user's drag
    const progress = `Still reading: ${Math.floor(100 * answer.shareRead)}% of the ranks so far.`;
    top.show([caption(answer), progress], () => [
      notice(caption(answer)),
      answer.shareRead < 1 && notice(progress, "warning"),
    ]);
    content.hidden = false; // Plotly has to know its width
    for (const own of cards) {
      const map = answer.maps.find(({ figure: name }) => name === own.name);
      own.card.hidden = !map;
      if (!map) continue;
      await plotly.react(own.plot, figure(map, answer, group));
      if (!own.isListening) listen(own.plot);
      own.isListening = true;
    }
  }

  function close() {
    for (const { plot } of cards) plotly?.purge(plot);
  }

  const view = { controls, content, load, close };
  return view;
}
