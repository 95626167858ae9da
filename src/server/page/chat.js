const element = (id) => document.getElementById(id);

/** @type {{role: string, content: string}[]} */
let history = [];
/** @type {AbortController | null} */
let running = null;

/** @param {string} path @param {RequestInit} options @returns {Promise<Response>} */
async function call(path, options = {}) {
  const key = element("key").value;
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { ...options, headers });
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

/** @param {Response} response */
async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The server ended the reply early.");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      if (event.startsWith(":")) continue;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

/** @param {Element} parent @param {string} tag @param {string} className @returns {HTMLElement} */
function add(parent, tag, className, text = "") {
  return parent.appendChild(
    Object.assign(document.createElement(tag), { className, textContent: text }),
  );
}

/** @param {string} text */
function showProblem(text) {
  Object.assign(element("problem"), { textContent: text, hidden: !text });
}

/** @param {AbortController | null} controller */
function setRunning(controller) {
  running = controller;
  element("send").hidden = element("clear").disabled = Boolean(running);
  element("stop").hidden = !running;
}

/** @param {string} question */
function requestFor(question) {
  const system = element("system").value;
  const settings = [...new FormData(element("settings"))].filter(([, value]) => value !== "");
  return {
    ...Object.fromEntries(settings.map(([name, value]) => [name, Number(value)])),
    messages: [
      ...(system ? [{ role: "system", content: system }] : []),
      ...history,
      { role: "user", content: question },
    ],
    stream: true,
    stream_options: { include_usage: true, continuous_usage_stats: true },
  };
}

/** @param {string} question */
async function ask(question) {
  const log = element("messages");
  const asked = add(log, "article", "user", question);
  const reply = add(log, "article", "assistant");
  const [reasoning, content, note] = ["reasoning", "content", "note"].map((name) =>
    add(reply, "div", name),
  );
  element("scroller").scrollTop = 0;
  setRunning(new AbortController());
  let started = 0;
  try {
    const options = { method: "POST", body: JSON.stringify(requestFor(question)), signal: running.signal };
    for await (const { choices, usage } of chunksOf(await call("v1/chat/completions", options))) {
      if (choices.length === 0) continue;
      started ||= performance.now();
      reasoning.append(choices[0].delta.reasoning ?? "");
      content.append(choices[0].delta.content ?? "");
      const tokens = usage.completion_tokens;
      const rate = (1000 * (tokens - 1)) / Math.max(performance.now() - started, 1);
      note.textContent = tokens > 1 ? `${tokens} tokens, ${rate.toFixed(1)} a second` : "";
      if (choices[0].finish_reason === "length") note.append(" (reached the limit)");
    }
  } catch (error) {
    if (error.name === "AbortError") note.append(" (stopped)");
    else showProblem(error.message);
  }
  setRunning(null);
  if (started) {
    history.push({ role: "user", content: question }, { role: "assistant", content: content.textContent });
  } else {
    asked.remove();
    reply.remove();
    element("prompt").value ||= question;
  }
}

async function showModel() {
  try {
    element("model").textContent = (await (await call("v1/models")).json()).data[0].id;
    showProblem("");
  } catch (error) {
    showProblem(error.message);
  }
}

element("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const question = element("prompt").value;
  if (running || !question.trim() || !element("settings").reportValidity()) return;
  element("prompt").value = "";
  showProblem("");
  ask(question);
});
element("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  element("composer").requestSubmit();
});
element("stop").addEventListener("click", () => running?.abort());
element("clear").addEventListener("click", () => {
  history = [];
  element("messages").replaceChildren();
  showProblem("");
});
element("key").addEventListener("change", showModel);
showModel();
