const SAMPLES = 60;
const PERIOD_MS = 1000;

/** @type {Record<string, number>[]} */
const samples = [];

/** @returns {Promise<Record<string, number>>} */
async function readMetrics() {
  const text = await (await fetch("metrics")).text();
  const lines = [...text.matchAll(/^vllm:(\w+)\{.*\} (\S+)$/gm)];
  // Each replica has a line of its own.
  /** @type {Record<string, number>} */
  const sums = {};
  for (const [, name, value] of lines) sums[name] = (sums[name] ?? 0) + Number(value);
  return sums;
}

/** @param {string} id @param {Record<string, string>} series each key, and the words after its value */
function draw(id, series, lowestTop, digits = 0) {
  const figure = document.getElementById(id);
  const keys = Object.keys(series);
  const pointsOf = (key) => samples.map((sample, index) => ({ x: SAMPLES - samples.length + index, y: sample[key] }));
  drawPlot(figure.querySelector("canvas"), {
    series: keys.map((key) => ({ name: key, points: pointsOf(key) })),
    x: { display: false, min: 0, max: SAMPLES - 1 },
    y: { suggestedMax: lowestTop, ticks: { maxTicksLimit: 3 }, afterFit: (axis) => (axis.width = 40) },
    colours: ["--accent", "--second"].map((name) => getComputedStyle(figure).getPropertyValue(name)),
    bare: true,
  });
  const label = (key) => `${samples.at(-1)[key].toFixed(digits)}${series[key]}`;
  figure
    .querySelector("b")
    .replaceChildren(...keys.map((key) => Object.assign(document.createElement("span"), { textContent: label(key) })));
}

async function update() {
  try {
    const metrics = await readMetrics();
    const now = { time: performance.now() / 1000, tokens: metrics.generation_tokens_total };
    const before = samples.at(-1) ?? { ...now, time: 0 };
    samples.push({
      ...now,
      speed: Math.max(0, now.tokens - before.tokens) / (now.time - before.time),
      running: metrics.num_requests_running,
      waiting: metrics.num_requests_waiting,
      cache: (100 * metrics.kv_cache_usage_perc) / metrics.cache_config_info,
    });
    if (samples.length > SAMPLES) samples.shift();
    draw("speed", { speed: "" }, 10);
    draw("queue", { running: " running", waiting: " waiting" }, 2);
    draw("cache", { cache: "%" }, 0.1, 2);
  } catch {
    for (const value of document.querySelectorAll("figcaption b")) value.textContent = "no answer";
  }
  setTimeout(update, PERIOD_MS);
}

update();
