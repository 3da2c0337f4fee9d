// Heat maps of ranks. That of the Scalars figure is by steps, with marks on what stands out.

import { count, ranksNamed, value } from "./format.js";
import { escaped } from "./plotly.js";
import { isWide, logarithmic } from "./scale.js";
import { colour } from "./theme.js";

export const ORDERS = [
  ["rank", "By rank"],
  ["host", "Grouped by host"],
];

const LABEL_HEIGHT = 14;
const MAX_LABELS = 16; // of ranks, whose numbers tell what lies between
const MAX_HOST_LETTERS = 24;
const NEAR = 7; // distances up to this have no colour
const FAR = 100; // and from this on, the strongest

/** Return the point that a cell shows. */
export function cellAt({ cells, writers }, index) {
  const [step, own, distance] = [cells.step[index], cells.value[index], cells.distance[index]];
  return { ...writers[cells.writer[index]], step, value: Number(own), distance: Number(distance) };
}

/** Return the cell of the first NaN or inf as {index, who}, in a list that may be empty. */
function firstNonfinite(map) {
  const { step, value: values } = map.cells;
  const bad = [...values.keys()].filter((index) => typeof values[index] === "string");
  if (!bad.length) return [];
  const index = bad.reduce((best, own) => (step[own] < step[best] ? own : best));
  const isShared = bad.some((own) => own !== index && step[own] === step[index]);
  return [{ index, who: `Rank ${cellAt(map, index).rank}${isShared ? " and others" : ""}` }];
}

/** Return the furthest cell of a finding's ranks and steps in the same way, if the map has one. */
function cellOf({ ranks, named, step: since, isSpike, message }, map) {
  const { step, distance, writer } = map.cells;
  const odd = new Set(ranks);
  const isThen = (own) => (isSpike ? step[own] === since : step[own] >= (since ?? -Infinity));
  const isTheirs = (own) => odd.has(map.writers[writer[own]].rank);
  const size = (own) => Math.abs(distance[own]) || 0;
  const theirs = [...step.keys()].filter((own) => isTheirs(own) && isThen(own));
  if (!theirs.length) return [];
  const index = theirs.reduce((best, own) => (size(own) > size(best) ? own : best));
  return [{ index, who: ranksNamed(named), message, since: isSpike ? null : since }];
}

/** Return the cells that get a ring: the first NaN or inf, and one for each finding. */
export function ringedCells(map, findings) {
  const numeric = findings.filter(({ kind }) => kind !== "nonfinite");
  const all = [...firstNonfinite(map), ...numeric.flatMap((finding) => cellOf(finding, map))];
  return all.filter((own) => own === all.find(({ index }) => index === own.index));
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

function valueScale(cells) {
  const values = cells.map((cell) => cell.value).filter(Number.isFinite);
  if (!isWide(values)) return { shadeOf: (cell) => cell.value, colorscale: "Viridis" };
  const { to, ticks } = logarithmic(values);
  const colorbar = ticks(Math.min(...values), Math.max(...values));
  return { shadeOf: (cell) => to(cell.value), colorscale: "Viridis", colorbar };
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
export function heatMapTraces(map, ringed, colourBy, bar) {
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
    rings(map, cells, ringed, { width: 4, ink: "card" }), // so that they show on any colour
    rings(map, cells, ringed, { width: 1.5, ink: "text" }),
  ];
}

function rings(map, cells, ringed, { width, ink }) {
  const marked = ringed.map(({ index }) => index);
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

/** Return the rows that have a colour or a ring, the most striking first. */
export function strikingRows(map, ringed) {
  const { row, distance } = map.cells;
  const heat = (index) => shade(Number(distance[index])) ** 2;
  const tinted = hottestRows(row, (index) => (heat(index) < 0.1 ? 0 : heat(index) || 1));
  return [...ringed.map(({ index }) => row[index]), ...tinted];
}

/** Given each cell's row, return the rows whose cells have any heat, by its sum. */
export function hottestRows(row, heatOf) {
  const sums = new Map();
  for (const [index, own] of row.entries()) sums.set(own, (sums.get(own) ?? 0) + heatOf(index));
  const hot = [...sums].filter(([, sum]) => sum > 0).sort((one, other) => other[1] - one[1]);
  return hot.map(([own]) => own);
}

/** No row is lower than three pixels, or a spike could fall between two of them. */
export function mapHeight(rows, group, rowHeight) {
  const forHosts = group === "host" ? Math.min(new Set(rows.hosts).size, 32) * LABEL_HEIGHT : 0;
  return Math.max(Math.min(rowHeight * rows.ranks.length, 384), 112, forHosts);
}

/** Hosts' names differ at the end of their first part, as in gpu-a100-0017.cluster.example.org. */
function shortHost(host) {
  if (host.length <= MAX_HOST_LETTERS) return host;
  const [name] = host.split(".");
  return name.length <= MAX_HOST_LETTERS ? name : `…${name.slice(1 - MAX_HOST_LETTERS)}`;
}

/** Return {place, text} for each row, or for each host if the rows are too low for that. */
function labels(rows, group, height) {
  const all = [...rows.ranks.keys()];
  const isByHost = group === "host" && all.length * LABEL_HEIGHT > height;
  const firsts = all.filter((row) => !isByHost || rows.hosts[row] !== rows.hosts[row - 1]);
  return firsts.map((first, at) => {
    const end = firsts[at + 1] ?? all.length;
    const ranks = joined(rows.ranks.slice(first, end)).replace(/,.*/, ", …");
    const text = group === "host" ? `${escaped(shortHost(rows.hosts[first]))} · ${ranks}` : ranks;
    return { first, end, place: (rows.edges[first] + rows.edges[end]) / 2, text };
  });
}

/** Turn ["0-1", "2-3", "8"] into "0-3,8". */
function joined(lists) {
  const ranges = [];
  for (const [, first, last = first] of lists.join().matchAll(/(\d+)(?:-(\d+))?/g)) {
    if (Number(ranges.at(-1)?.[1]) + 1 === Number(first)) ranges.at(-1)[1] = last;
    else ranges.push([first, last]);
  }
  return ranges.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join();
}

/**
 * Return the vertical axis, whose unit is a place in the order of the ranks. Where there is no
 * room for all labels, the `striking` rows get theirs first.
 */
export function rankAxis(rows, group, height, striking) {
  const all = labels(rows, group, height);
  const room = group === "host" ? Math.floor(height / LABEL_HEIGHT) : MAX_LABELS;
  const regular = all.filter((_, at) => at % Math.ceil(all.length / room) === 0);
  const holding = (row) => all.find(({ first, end }) => first <= row && row < end);
  const least = ((LABEL_HEIGHT - 1) * (rows.edges.at(-1) - rows.edges[0])) / height;
  const chosen = [];
  for (const label of [...striking.slice(0, MAX_LABELS / 2).map(holding), ...regular]) {
    if (chosen.every(({ place }) => Math.abs(place - label.place) >= least)) chosen.push(label);
  }
  chosen.sort((one, other) => one.place - other.place);
  return {
    title: { text: group === "host" ? "host · rank" : "rank", standoff: 8 },
    range: [rows.edges.at(-1), rows.edges[0]],
    tickvals: chosen.map(({ place }) => place),
    ticktext: chosen.map(({ text }) => text),
    ticks: "outside",
    ticklen: 4,
    tickcolor: colour("border"),
    showgrid: false,
  };
}
