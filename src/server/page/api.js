// The server's OpenAI routes.

/** @typedef {{id: string, type: "function", function: {name: string, arguments: string}}} ToolCall */
/**
 * @typedef {object} Message
 * @property {string} role
 * @property {string} content
 * @property {string} [reasoning]
 * @property {ToolCall[]} [tool_calls]
 * @property {string} [tool_call_id]
 * @property {string} [note] shown under a reply, and never sent
 */

/** @param {string} path @param {string} key @param {RequestInit} options @returns {Promise<Response>} */
async function call(path, key, options = {}) {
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

/** @param {string} key @returns {Promise<string[]>} the models and adapters that can chat */
export async function chatModels(key) {
  const { data } = await (await call("v1/models", key)).json();
  return data.filter((model) => model.task === "generate").map((model) => model.id);
}

/** @param {Message} reply @param {object} delta */
function extend(reply, delta) {
  reply.content += delta.content ?? "";
  if (delta.reasoning) reply.reasoning = (reply.reasoning ?? "") + delta.reasoning;
  for (const { index, id, function: piece } of delta.tool_calls ?? []) {
    reply.tool_calls ??= [];
    reply.tool_calls[index] ??= { id, type: "function", function: { name: piece.name, arguments: "" } };
    reply.tool_calls[index].function.arguments += piece.arguments ?? "";
  }
}

/**
 * Yields one reply again and again as it grows.
 * @param {object} request @param {string} key @param {AbortSignal} signal
 * @returns {AsyncGenerator<Message>}
 */
export async function* streamReply(request, key, signal) {
  const stream_options = { include_usage: true, continuous_usage_stats: true };
  const body = JSON.stringify({ ...request, stream: true, stream_options });
  const reply = { role: "assistant", content: "", note: "" };
  let started = 0;
  for await (const chunk of chunksOf(await call("v1/chat/completions", key, { method: "POST", body, signal }))) {
    const [choice] = chunk.choices;
    if (!choice) continue;
    started ||= performance.now();
    extend(reply, choice.delta);
    const tokens = chunk.usage.completion_tokens;
    const rate = (1000 * (tokens - 1)) / Math.max(performance.now() - started, 1);
    reply.note = chunk.model + (tokens > 1 ? `, ${tokens} tokens, ${rate.toFixed(1)} a second` : "");
    if (choice.finish_reason === "length") reply.note += " (reached the limit)";
    yield reply;
  }
}
