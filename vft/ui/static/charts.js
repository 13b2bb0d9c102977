// Draws line charts with plotly.js, each once it is in sight.

import { element, link } from "./shell.js";

const HUES = 10;

// It is parsed while the first curves are on their way.
const plotly = new Promise((resolve) =>
  document.head.append(element("script", { src: link("/plotly.js"), onload: () => resolve(Plotly) })));

/** plotly reads tags and entities in a label, so a user's text must have neither. */
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** A colour of the stylesheet as plotly takes it. */
function colour(variable, className = "") {
  const probe = document.body.appendChild(element("i", { className }));
  probe.style.color = `var(${variable})`;
  const found = getComputedStyle(probe).color;
  probe.remove();
  return found;
}

function traces({ lines }) {
  return lines.flatMap(({ name, points, is_dashed: isDashed, colour: number }) => {
    const hue = colour("--hue", `c${number % HUES}`);
    const line = {
      x: points.steps,
      y: points.values,
      name: asText(name),
      mode: points.steps.length < 40 ? "lines+markers" : "lines",
      line: { color: hue, width: 1.7, dash: isDashed ? "dot" : "solid" },
      marker: { size: 5 },
      hovertemplate: "%{y:.5~g}",
    };
    if (!points.lowest || lines.length > 1) return [line];
    const edge = { x: points.steps, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
    const fillcolor = hue.replace("rgb", "rgba").replace(")", ", 0.18)");
    return [{ ...edge, y: points.lowest }, { ...edge, y: points.highest, fill: "tonexty", fillcolor }, line];
  });
}

function layout({ range, isLogarithmic }) {
  const axis = { gridcolor: colour("--rule"), zeroline: false };
  return {
    margin: { l: 56, r: 12, t: 8, b: 26 },
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    font: { family: "system-ui, sans-serif", size: 11, color: colour("--faint") },
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("--card"), bordercolor: colour("--rule"), font: { color: colour("--ink") }, namelength: 60 },
    xaxis: { ...axis, range: [...range], dtick: range[1] - range[0] < 8 ? 1 : undefined, showgrid: false, hoverformat: ",d", spikethickness: 1, spikecolor: colour("--faint") },
    yaxis: { ...axis, type: isLogarithmic ? "log" : "linear", fixedrange: true, nticks: 6, exponentformat: "SI" },
  };
}

export class Charts {
  #figures = new Map();
  #stale = new Set();
  #inSight = new Set();
  #view;
  #holder;
  #onZoom;
  #observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) this.#inSight[isIntersecting ? "add" : "delete"](target);
    this.#drawStale();
  });

  /** `onZoom` gets the first and the last step that were dragged over, or nothing after a double click. */
  constructor(holder, onZoom) {
    this.#holder = holder;
    this.#onZoom = onZoom;
  }

  show(charts, view) {
    this.#view = view;
    const figures = charts.map((chart) => {
      const figure = this.#figures.get(chart.title) ?? this.#add(chart);
      const keys = chart.lines.map((line) =>
        element("span", { className: `key c${line.colour % HUES} ${line.is_dashed ? "dashed" : ""}` }, line.name));
      figure.lastChild.replaceChildren(...(keys.length > 1 || view.hasSeveralRuns ? keys : []));
      this.#stale.add(Object.assign(figure, { chart }));
      return figure;
    });
    this.#holder.replaceChildren(...figures);
    this.#drawStale();
  }

  #add({ title, note }) {
    const figure = element("figure", {},
      element("figcaption", {}, element("h3", {}, title), element("p", { className: "faint" }, note)),
      element("div", { className: "plot", role: "img", ariaLabel: `${title}, by step` }),
      element("p"));
    this.#figures.set(title, figure);
    this.#observer.observe(figure);
    return figure;
  }

  async #drawStale() {
    const { react } = await plotly;
    for (const figure of this.#stale) {
      if (!this.#inSight.has(figure)) continue;
      this.#stale.delete(figure);
      const plot = figure.querySelector(".plot");
      const isNew = !plot.data;
      const config = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };
      await react(plot, traces(figure.chart), layout(this.#view), config);
      if (isNew) {
        plot.on("plotly_relayout", (change) => "xaxis.range[0]" in change && this.#onZoom(...plot.layout.xaxis.range));
        plot.on("plotly_doubleclick", () => this.#onZoom());
      }
      await new Promise((resume) => setTimeout(resume)); // Each chart is seen as soon as it is drawn.
    }
  }
}
