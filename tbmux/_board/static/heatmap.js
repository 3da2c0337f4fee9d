// Heat maps of ranks. That of the Scalars figure is by steps, with marks on what stands out.

import { count, value } from "./format.js";
import { escaped } from "./plotly.js";
import { colour } from "./theme.js";

export const ORDERS = [
  ["rank", "By rank"],
  ["host", "Grouped by host"],
];

const MAX_LABELS = 16;
const NEAR = 5; // distances up to this have no colour
const FAR = 100; // and from this on, the strongest

/** Return the point that a cell shows. */
export function cellAt({ cells, writers }, index) {
  const [step, own, distance] = [cells.step[index], cells.value[index], cells.distance[index]];
  return { ...writers[cells.writer[index]], step, value: Number(own), distance: Number(distance) };
}

/** Return the cells that get a mark: the first NaN or inf, and the furthest ranks' peaks. */
export function markedCells(map) {
  const { step, value: values } = map.cells;
  const bad = [...values.keys()].filter((index) => typeof values[index] === "string");
  const first = bad.reduce((best, index) => (step[index] < step[best] ? index : best), bad[0]);
  return bad.length ? [first, ...map.furthest] : map.furthest;
}

export function rankLabel({ rank, host }) {
  return `<b>Rank ${rank}</b>${host ? ` on ${escaped(host)}` : ""}`;
}

function hoverText({ rank, host, step, value: own, distance }, { total }) {
  const side = distance > 0 ? "above" : "below";
  const size = Math.abs(distance);
  const far = size >= 1e6 ? "where the others agree" : `${value(size)} times the usual distance`;
  return [
    rankLabel({ rank, host }),
    `step ${count(step)}: <b>${value(own)}</b>`,
    ...(size >= NEAR && total > 1 ? [`${side} the others, ${far}`] : []),
  ].join("<br>");
}

function shade(distance) {
  const strength = Math.log(Math.abs(distance) / NEAR) / Math.log(FAR / NEAR);
  return Math.sign(distance) * Math.min(Math.max(strength, 0), 1);
}

function distanceScale() {
  const stops = ["far-below", "below", "near", "above", "far-above"];
  return {
    shadeOf: (cell) => shade(cell.distance),
    colorscale: stops.map((name, at) => [[0, 0.2, 0.5, 0.8, 1][at], colour(name)]),
    zmin: -1,
    zmax: 1,
    colorbar: { tickvals: [-1, 0, 1], ticktext: ["far below", "usual", "far above"] },
  };
}

/** Return the range of values that call for a logarithmic scale, or else null. */
export function wideRange(values) {
  const finite = values.filter(Number.isFinite).sort((one, other) => one - other);
  const [low, high] = [finite[0], finite.at(-1)];
  return low > 0 && high > 30 * low ? [low, high] : null;
}

function valueScale(cells) {
  const range = wideRange(cells.map((cell) => cell.value));
  if (!range) return { shadeOf: (cell) => cell.value, colorscale: "Viridis", colorbar: {} };
  const [low, high] = range;
  const ticks = [0, 1 / 3, 2 / 3, 1].map((share) => low * (high / low) ** share);
  return {
    shadeOf: (cell) => Math.log(cell.value),
    colorscale: "Viridis",
    colorbar: {
      tickvals: ticks.map(Math.log),
      ticktext: ticks.map((t) => value(t.toPrecision(2))),
    },
  };
}

/** Each column reaches halfway to its neighbours, so a tag that is seldom logged leaves no gaps. */
export function columnEdges(centres) {
  if (centres.length === 1) return [centres[0] - 0.5, centres[0] + 0.5];
  const inner = centres.slice(1).map((centre, at) => (centre + centres[at]) / 2);
  return [2 * centres[0] - inner[0], ...inner, 2 * centres.at(-1) - inner.at(-1)];
}

/** Return what all maps' traces share, and a function that lays out something of each cell. */
export function heatMap(rows, x, { row, column }, bar) {
  const trace = { type: "heatmap", x, y: rows.edges, hoverinfo: "text", hoverongaps: false };
  trace.ygap = rows.ranks.length <= 32 ? 1 : 0;
  trace.colorbar = { ...bar, thickness: 10, outlinewidth: 0 };
  const grid = (ofCell) => {
    const made = rows.ranks.map(() => Array(x.length - 1).fill(null));
    for (const index of row.keys()) made[row[index]][column[index]] = ofCell(index);
    return made;
  };
  return { trace, grid };
}

/** Return the traces. Each point's `customdata` is its rank. */
export function heatMapTraces(map, colourBy, bar) {
  const cells = map.cells.step.map((_, index) => cellAt(map, index));
  const { shadeOf, ...scale } = colourBy === "value" ? valueScale(cells) : distanceScale();
  const { trace, grid } = heatMap(map.rows, columnEdges(map.columns), map.cells, {
    ...scale.colorbar,
    ...bar,
  });
  const hasValue = (index) => Number.isFinite(cells[index].value);
  const shades = grid((index) => (hasValue(index) ? shadeOf(cells[index]) : null));
  const nonfinite = grid((index) => (hasValue(index) ? null : 1));
  const text = grid((index) => hoverText(cells[index], map.rows));
  const shared = { ...trace, text, customdata: grid((index) => cells[index].rank) };
  const bad = [0, 1].map((stop) => [stop, colour("nonfinite")]);
  const hasNonfinite = cells.some((cell) => !Number.isFinite(cell.value));
  return [
    { ...scale, ...shared, z: shades },
    ...(hasNonfinite ? [{ ...shared, colorscale: bad, showscale: false, z: nonfinite }] : []),
    rings(map, cells, { width: 4, ink: "card" }), // so that they show on any colour
    rings(map, cells, { width: 1.5, ink: "text" }),
  ];
}

function rings(map, cells, { width, ink }) {
  const marked = markedCells(map);
  return {
    type: "scatter",
    mode: "markers",
    x: marked.map((index) => map.columns[map.cells.column[index]]),
    y: marked.map((index) => rowCentre(map.rows, map.cells.row[index])),
    text: marked.map((index) => hoverText(cells[index], map.rows)),
    customdata: marked.map((index) => cells[index].rank),
    marker: { symbol: "circle-open", size: 18, color: colour(ink), line: { width } },
    hoverinfo: "text",
    showlegend: false,
    cliponaxis: false,
  };
}

function rowCentre({ edges }, row) {
  return (edges[row] + edges[row + 1]) / 2;
}

/** Return the vertical axis, whose unit is a place in the order of the ranks. */
export function rankAxis(rows, group) {
  const all = [...rows.ranks.keys()];
  const isNewHost = (row) => rows.hosts[row] !== rows.hosts[row - 1];
  const named = group === "host" && all.length > MAX_LABELS ? all.filter(isNewHost) : all;
  const labelled = named.filter((_, at) => at % Math.ceil(named.length / MAX_LABELS) === 0);
  const label = (row) => {
    const ranks = rows.ranks[row].replace(/,.*/, ", …");
    return group === "host" ? `${escaped(rows.hosts[row].slice(0, 24))} · ${ranks}` : ranks;
  };
  return {
    title: { text: group === "host" ? "host · rank" : "rank", standoff: 8 },
    range: [rows.edges.at(-1), rows.edges[0]],
    tickvals: labelled.map((row) => rowCentre(rows, row)),
    ticktext: labelled.map(label),
    ticks: "",
    showgrid: false,
  };
}
