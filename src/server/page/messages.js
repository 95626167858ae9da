// How each message of a conversation looks, and its buttons.
import { add, addButton, addCopyButton } from "./dom.js";
import { codeBlock, fromMarkdown } from "./markdown.js";

/** @typedef {import("./api.js").Message} Message */
/**
 * @typedef {object} Actions
 * @property {(text: string) => void} edit
 * @property {() => void} regenerate
 * @property {() => void} remove
 * @property {(results: Message[]) => void} [answerCalls] only for the last message
 */

/** Draws a reply into its article, again for each piece that arrives. @param {HTMLElement} article @param {Message} reply */
export function drawReply(article, reply) {
  if (!article.firstChild) {
    const folded = add(article, "details", "");
    add(folded, "summary", "", "Reasoning");
    add(folded, "div", "reasoning");
    for (const name of ["content", "calls", "note"]) add(article, "div", name);
  }
  const [folded, content, calls, note] = article.children;
  folded.hidden = !reply.reasoning;
  folded.lastChild.textContent = reply.reasoning ?? "";
  content.replaceChildren(fromMarkdown(reply.content));
  calls.replaceChildren(
    ...(reply.tool_calls ?? []).map((call) => codeBlock(call.function.arguments, "json", `Calls ${call.function.name}`)),
  );
  note.textContent = reply.note ?? "";
}

/** @param {HTMLElement} article @param {Message} message @param {Actions} actions */
function startEditing(article, message, actions) {
  const form = Object.assign(document.createElement("form"), { className: "editor" });
  const box = Object.assign(add(form, "textarea", ""), { value: message.content, rows: 4, required: true });
  box.ariaLabel = "Edited message";
  add(form, "button", "", message.role === "assistant" ? "Save" : "Save and resend");
  addButton(form, "Cancel", () => form.replaceWith(article));
  form.onsubmit = (event) => {
    event.preventDefault();
    actions.edit(box.value);
  };
  article.replaceWith(form);
  box.focus();
}

/** The page runs no tool, so the user types what each call returned. @param {Message} reply */
function addResultForm(article, reply, answerCalls) {
  const form = add(article, "form", "editor");
  const boxes = reply.tool_calls.map((call) => add(add(form, "label", "", `Result of ${call.function.name}`), "textarea", ""));
  add(form, "button", "", "Return results");
  form.onsubmit = (event) => {
    event.preventDefault();
    answerCalls(reply.tool_calls.map(({ id }, index) => ({ role: "tool", tool_call_id: id, content: boxes[index].value })));
  };
}

/** @param {Element} log @param {Message} message @param {Actions} [actions] none while a reply is coming */
export function addMessage(log, message, actions) {
  const article = add(log, "article", message.role);
  if (message.role === "assistant") drawReply(article, message);
  else add(article, "div", "text", message.content);
  if (!actions) return article;
  if (message.tool_calls && actions.answerCalls) addResultForm(article, message, actions.answerCalls);
  const bar = add(article, "div", "actions");
  addCopyButton(bar, message.content);
  addButton(bar, "Edit", () => startEditing(article, message, actions));
  if (message.role === "assistant") addButton(bar, "Regenerate", actions.regenerate);
  addButton(bar, "Delete", actions.remove);
  return article;
}
