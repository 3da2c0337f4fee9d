// Plotly, which the server takes from the installed Python package.

import { element } from "./dom.js";

let loading = null;

export function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    const script = element("script", { src: "static/plotly.min.js" });
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => {
      loading = null;
      reject(new Error("The charts need plotly, which did not load. Run `pip install plotly`."));
    };
    document.head.append(script);
  });
  return loading;
}

/** Plotly renders HTML in its labels, so every text of the user's has to pass through here. */
export function escaped(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}
