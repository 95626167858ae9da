// The chat: the open conversation, the list of the others, and the settings.
import { chatModels, streamReply } from "./api.js";
import { add, addButton, element } from "./dom.js";
import { addMessage, drawReply } from "./messages.js";
import * as store from "./store.js";

/** @typedef {import("./api.js").Message} Message */

// The address names the open conversation, so that it survives a reload.
let open = store.load(location.hash.slice(1)) ?? store.newConversation();
/** @type {AbortController | null} */
let running = null;

/** @param {string} text */
function showProblem(text) {
  Object.assign(element("problem"), { textContent: text, hidden: !text });
}

/** @returns {Record<string, string>} */
const settings = () => ({ ...Object.fromEntries(new FormData(element("settings"))), model: element("model").value });

/** @param {Message[]} messages @returns {Message[]} as the API takes them */
function forTheApi(messages) {
  const { system } = settings();
  return [...(system ? [{ role: "system", content: system }] : []), ...messages.map(({ note, ...sent }) => sent)];
}

/** @param {Message[]} messages */
function requestFor(messages) {
  const { model, system, tools, ...numbers } = settings();
  const request = { messages: forTheApi(messages), ...(model && { model }) };
  for (const [name, value] of Object.entries(numbers)) if (value !== "") request[name] = Number(value);
  try {
    if (tools.trim()) request.tools = JSON.parse(tools);
  } catch (error) {
    throw new Error(`The tools in the settings are not JSON: ${error.message}`);
  }
  return request;
}

/** @param {Message[]} messages */
function keep(messages) {
  open.messages = messages;
  try {
    store.save(open);
  } catch {
    showProblem("The browser's storage is full, so this chat is not saved. Export or delete older ones.");
  }
}

/**
 * Asks for the reply to `messages`. They replace the conversation only once a reply has begun.
 * @param {Message[]} messages @returns {Promise<boolean>} whether one began
 */
async function ask(messages) {
  if (running || !element("settings").reportValidity()) return false;
  running = new AbortController();
  showProblem("");
  draw(messages);
  element("scroller").scrollTop = 0;
  const article = addMessage(element("messages"), { role: "assistant", content: "" });
  let reply = null;
  let timer = 0;
  let pause = 30;
  // A long reply takes longer to draw, so it is drawn less often.
  const redraw = () => {
    const start = performance.now();
    drawReply(article, reply);
    [timer, pause] = [0, 30 + 5 * (performance.now() - start)];
  };
  const keepReply = () => reply && keep([...messages, reply]);
  addEventListener("pagehide", keepReply);
  try {
    for await (reply of streamReply(requestFor(messages), element("key").value, running.signal))
      timer ||= setTimeout(redraw, pause);
  } catch (error) {
    if (error.name !== "AbortError") showProblem(error.message);
    if (reply) reply.note += " (stopped)";
  }
  removeEventListener("pagehide", keepReply);
  clearTimeout(timer);
  running = null;
  keepReply();
  const isUnfolded = article.querySelector("details").open;
  draw();
  if (reply) element("messages").lastChild.querySelector("details").open = isUnfolded;
  return Boolean(reply);
}

/** @param {number} index @returns {import("./messages.js").Actions} */
function actionsFor(index) {
  const { messages } = open;
  const [before, message, after] = [messages.slice(0, index), messages[index], messages.slice(index + 1)];
  const mayDropLater = (unasked) =>
    after.length <= unasked || confirm(`This replaces the ${after.length} messages after it. Go on?`);
  const change = (changed) => {
    keep(changed);
    draw();
  };
  return {
    async edit(content) {
      if (message.role === "assistant") return change([...before, { ...message, content }, ...after]);
      if (mayDropLater(1) && !(await ask([...before, { ...message, content }]))) element("prompt").value ||= content;
    },
    regenerate: () => mayDropLater(0) && ask(before),
    remove: () => change([...before, ...after]),
    answerCalls: after.length === 0 ? (results) => ask([...messages, ...results]) : undefined,
  };
}

/** One line of JSON, which `chaski train --data` and `generate --input-file` read. @param {import("./store.js").Conversation} conversation */
function download(conversation) {
  const line = `${JSON.stringify({ messages: forTheApi(conversation.messages) })}\n`;
  const href = URL.createObjectURL(new Blob([line], { type: "application/jsonl" }));
  Object.assign(document.createElement("a"), { href, download: `chat-${conversation.id}.jsonl` }).click();
  URL.revokeObjectURL(href);
}

/** @param {import("./store.js").Conversation} conversation */
function switchTo(conversation) {
  open = conversation;
  showPanel("");
  showProblem("");
  draw();
}

function drawList() {
  element("list").replaceChildren();
  for (const conversation of store.conversations()) {
    const item = add(element("list"), "li", conversation.id === open.id ? "open" : "");
    addButton(item, conversation.messages[0].content.slice(0, 100) || "Untitled", () => switchTo(conversation));
    const bar = add(item, "div", "actions");
    addButton(bar, "Export", () => download(conversation));
    addButton(bar, "Delete chat", () => {
      if (!confirm("Delete this chat?")) return;
      store.remove(conversation);
      switchTo(conversation.id === open.id ? store.newConversation() : open);
    });
  }
}

/** @param {Message[]} messages */
function draw(messages = open.messages) {
  history.replaceState(null, "", open.messages.length ? `#${open.id}` : location.pathname);
  element("messages").replaceChildren();
  messages.forEach((message, index) => addMessage(element("messages"), message, running ? undefined : actionsFor(index)));
  element("send").hidden = element("chats").inert = Boolean(running);
  element("stop").hidden = !running;
  drawList();
}

/** On a narrow screen, a panel covers the chat. @param {string} id empty for none */
function showPanel(id) {
  for (const button of document.querySelectorAll(".opens")) {
    const panel = element(button.getAttribute("aria-controls"));
    button.ariaExpanded = String(panel.classList.toggle("shown", panel.id === id));
  }
}

async function listModels() {
  try {
    const names = await chatModels(element("key").value);
    const chosen = store.loadSettings().model;
    element("model").replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
    showProblem(names.length ? "" : "This server has no model that chats.");
  } catch (error) {
    showProblem(error.message);
  }
}

element("composer").addEventListener("submit", async (event) => {
  event.preventDefault();
  const content = element("prompt").value;
  if (running || !content.trim()) return;
  element("prompt").value = "";
  if (!(await ask([...open.messages, { role: "user", content }]))) element("prompt").value ||= content;
});
element("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  element("composer").requestSubmit();
});
element("stop").addEventListener("click", () => running?.abort());
element("new").addEventListener("click", () => switchTo(store.newConversation()));
for (const button of document.querySelectorAll(".opens"))
  button.onclick = () => showPanel(button.ariaExpanded === "true" ? "" : button.getAttribute("aria-controls"));
addEventListener("storage", drawList);

const saved = store.loadSettings();
for (const field of element("settings").querySelectorAll("[name]")) field.value = saved[field.name] ?? "";
for (const id of ["settings", "model"]) element(id).addEventListener("input", () => store.saveSettings(settings()));
// The key is kept only until the tab closes.
element("key").value = sessionStorage.getItem("chaski/key") ?? "";
element("key").addEventListener("change", () => {
  sessionStorage.setItem("chaski/key", element("key").value);
  listModels();
});
draw();
listModels();
