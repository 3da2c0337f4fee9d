// The Scalars figure: the heat map above the curves, on one axis of steps.

import { count, value } from "./format.js";
import { columnEdges, heatMapTraces, mapHeight, rankAxis, strikingRows } from "./heatmap.js";
import { colour } from "./theme.js";

export const RANK_COLOURS = [
  ...["#12b5cb", "#e52592", "#f9ab00", "#9334e6"], // as TensorBoard colours its runs
  ...["#7cb342", "#e8710a", "#1a73e8", "#a1887f"],
];

export const CONFIG = {
  displayModeBar: false,
  responsive: true,
  doubleClick: false,
  showTips: false,
};

const FONT = "Roboto, sans-serif";
const CURVES_HEIGHT = 260;
const GAP = 20;
const MARGIN = { l: 80, r: 150, t: 18, b: 36 }; // if labels need more, Plotly draws all twice

const placed = (values, { to }) => values.map((own) => (typeof own === "string" ? null : to(own)));

function line(name, curve, scale, color, width) {
  const text = curve.step.map((step, at) => {
    return `<b>${name}</b><br>step ${count(step)}: <b>${value(curve.value[at])}</b>`;
  });
  const mode = curve.step.length <= 50 ? "lines+markers" : "lines";
  const look = { mode, line: { color, width }, marker: { size: 4 }, hoverinfo: "text" };
  return {
    type: "scatter",
    yaxis: "y2",
    name,
    x: curve.step,
    y: placed(curve.value, scale),
    text,
    ...look,
  };
}

/** "Mean of the ranks". A tag that one rank alone logs has that rank's own curve. */
function reducedName({ curve, rows }) {
  if (rows.total === 1) return `Rank ${rows.ranks[0]}`;
  const how = curve.reductions.join(" or ") || "mean";
  return `${how[0].toUpperCase()}${how.slice(1)} of the ranks`;
}

/** The reduced curve is drawn last, on top of the ranks', and comes first in the legend. */
function curveTraces(map, drawn, scale) {
  const { curve: reduced } = map;
  const edge = { type: "scatter", yaxis: "y2", x: reduced.step, mode: "lines", hoverinfo: "skip" };
  edge.line = { width: 0 };
  const band = { name: "Lowest to highest", fill: "tonexty", fillcolor: colour("band") };
  const own = ({ rank, curve }, at) => line(`Rank ${rank}`, curve, scale, RANK_COLOURS[at], 1.25);
  return [
    { ...edge, y: placed(reduced.low, scale), showlegend: false },
    { ...edge, y: placed(reduced.high, scale), ...band, showlegend: map.rows.total > 1 },
    ...drawn.map(own),
    { ...line(reducedName(map), reduced, scale, colour("curve"), 2), legendrank: 1 },
  ];
}

/** Return all the numbers that the curves have. */
export function curveValues({ curve }) {
  return [...curve.low, ...curve.high, ...curve.value].filter(Number.isFinite);
}

/** Return the curves' range and ticks. `lowest` and `highest` are those of a zoom, if any. */
function valueAxis(values, { scale, lowest, highest }) {
  const [bottom, top] = [Math.min(...values), Math.max(...values)].map(scale.to);
  const margin = (top - bottom || Math.abs(top) || 1) / 20;
  const place = (zoomed, usual) => {
    const isUsable = Number.isFinite(zoomed) && Number.isFinite(scale.to(zoomed));
    return isUsable ? scale.to(zoomed) : usual;
  };
  const range = [place(lowest, bottom - margin), place(highest, top + margin)];
  return values.length ? { range, ...scale.ticks(...range.map(scale.from)) } : {};
}

/** A dotted line through the curves where each launch resumed, with a marker to hover over. */
function resumeMarks(resumes, [left, right]) {
  const shown = resumes.filter(([, step]) => left <= step && step <= right);
  const line = { color: colour("quiet"), width: 1, dash: "dot" };
  const upright = { type: "line", yref: "y2 domain", y0: 0, y1: 1, line, layer: "below" };
  const trace = {
    type: "scatter",
    mode: "markers",
    name: "Resumed",
    yaxis: "y3",
    x: shown.map(([, step]) => step),
    y: shown.map(() => 1),
    text: shown.map(
      ([launch, step]) => `<b>Launch ${launch}</b><br>resumed at step ${count(step)}`,
    ),
    marker: { symbol: "triangle-down", size: 9, color: colour("quiet") },
    hoverinfo: "text",
    cliponaxis: false,
  };
  const shapes = shown.map(([, step]) => ({ ...upright, x0: step, x1: step }));
  return { traces: shown.length ? [trace] : [], shapes };
}

/** Return the part of a layout that all figures have. */
export function paper() {
  return {
    font: { family: FONT, size: 12, color: colour("quiet") },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    hovermode: "closest",
    hoverlabel: {
      bgcolor: "#212121",
      bordercolor: "#757575",
      font: { family: FONT, color: "#fff" },
    },
  };
}

/** Return Plotly's data and layout. `drawn` is a list of {rank, curve}. */
export function figure(map, drawn, ringed, look) {
  const { colourBy, group, scale } = look;
  const upper = mapHeight(map.rows, group, 28);
  const height = upper + GAP + CURVES_HEIGHT;
  const edges = columnEdges(map.columns);
  const axis = { gridcolor: colour("border"), zeroline: false, automargin: true };
  const bar = { y: 1, yanchor: "top", len: upper / height, ypad: 4, x: 1, xpad: 8 };
  const curvesTop = CURVES_HEIGHT / height;
  const { traces, shapes } = resumeMarks(map.resumes, [edges[0], edges.at(-1)]);
  return {
    data: [
      ...heatMapTraces(map, ringed, colourBy, bar),
      ...curveTraces(map, drawn, scale),
      ...traces,
    ],
    layout: {
      shapes,
      height: height + MARGIN.t + MARGIN.b,
      margin: MARGIN,
      ...paper(),
      showlegend: true,
      legend: {
        y: curvesTop,
        yanchor: "top",
        x: 1,
        itemclick: false,
        itemdoubleclick: false,
        traceorder: "normal",
      },
      xaxis: {
        ...axis,
        anchor: "y2",
        range: [edges[0], edges.at(-1)],
        tickprefix: "step ",
        showtickprefix: "first",
      },
      yaxis: {
        ...axis,
        ...rankAxis(map.rows, group, upper, strikingRows(map, ringed)),
        domain: [1 - upper / height, 1],
      },
      yaxis2: {
        ...axis,
        domain: [0, curvesTop],
        exponentformat: "e",
        ...valueAxis(curveValues(map), look),
      },
      yaxis3: { overlaying: "y2", range: [0, 1], visible: false, fixedrange: true },
    },
    config: CONFIG,
  };
}
