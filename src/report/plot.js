// Draws every plot, in the reports and on the server's page, with Chart.js.

/**
 * @typedef {{name: string, points: {x: number, y: number}[]}} Series
 * @typedef {{series: Series[], x: object, y: object, limit?: ?number, colours?: string[], bare?: boolean}} Lines
 *   `x` and `y` are options of Chart.js's axes. A bare plot has no legend, dots or tooltips.
 * @typedef {{names: string[][], parts: {name: string, values: number[]}[]}} Bars
 *   Each bar has the lines of its label in `names`, and a value in every part.
 */

const PLOT_COLOURS = ["#2a7ab9", "#d9730d", "#2f9e6e", "#b5509c", "#8a8a8a", "#b89b1c", "#3fb0c0"];

/** @param {Lines} plot */
function linesConfig({ series, x, y, limit, colours = PLOT_COLOURS, bare = false }) {
  const datasets = series.map(({ name, points }, index) => ({
    label: name,
    data: points,
    borderColor: colours[index % colours.length],
    backgroundColor: colours[index % colours.length],
    pointRadius: bare || points.length > 100 ? 0 : 3,
  }));
  if (limit != null) {
    const end = series.flatMap(({ points }) => points).reduce((most, point) => Math.max(most, point.x), 0);
    const data = [0, end].map((place) => ({ x: place, y: limit }));
    const red = { borderColor: "#d33", backgroundColor: "#d33" };
    datasets.push({ label: "limit", data, ...red, segment: { borderDash: [6, 4] }, pointRadius: 0 });
  }
  const options = {
    borderWidth: 2,
    scales: { x: { type: "linear", beginAtZero: true, ...x }, y: { beginAtZero: true, ...y } },
    interaction: { mode: "nearest", intersect: false },
    plugins: { legend: { display: !bare }, tooltip: { enabled: !bare } },
  };
  return { type: "line", data: { datasets }, options };
}

/** @param {Bars} plot */
function barsConfig({ names, parts }) {
  const datasets = parts.map(({ name, values }, index) => ({
    label: name,
    data: values,
    backgroundColor: PLOT_COLOURS[index % PLOT_COLOURS.length],
    maxBarThickness: 28,
  }));
  const options = {
    indexAxis: "y",
    scales: { x: { stacked: true }, y: { stacked: true, grid: { display: false }, ticks: { autoSkip: false } } },
    plugins: { legend: { display: parts.length > 1 } },
  };
  return { type: "bar", data: { labels: names, datasets }, options };
}

/** Replaces what the canvas shows, and fills the canvas's parent. @param {HTMLCanvasElement} canvas @param {Lines | Bars} plot */
function drawPlot(canvas, plot) {
  const { defaults } = Chart;
  Object.assign(defaults, { animation: false, maintainAspectRatio: false, borderColor: "#8884" });
  defaults.color = getComputedStyle(canvas).color;
  defaults.font.family = "system-ui, sans-serif";
  defaults.plugins.legend.labels.boxWidth = 12;
  const config = "parts" in plot ? barsConfig(plot) : linesConfig(plot);
  const chart = Chart.getChart(canvas);
  if (chart) Object.assign(chart, { data: config.data, options: config.options }).update();
  else new Chart(canvas, config);
}

/** Draws a report's plots, each of which its canvas describes. */
function drawReport() {
  for (const canvas of document.querySelectorAll("canvas[data-plot]")) drawPlot(canvas, JSON.parse(canvas.dataset.plot));
}

drawReport();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawReport);
