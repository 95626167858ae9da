// A model's Markdown as elements. It runs no script and loads nothing, whatever the text.
import { add, addCopyButton } from "./dom.js";

const TAGS = new Set(
  "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr input li ol p pre strong table tbody td th thead tr ul".split(" "),
);
const ATTRIBUTES = new Set(["align", "checked", "disabled", "start", "type"]);
// Longer code is not highlighted, since a grammar's patterns can take quadratic time.
const MAX_HIGHLIGHTED = 20000;

// With these two tokenizers off, HTML in the text is shown as text.
marked.use({ breaks: true, headerIds: false, mangle: false, tokenizer: { html() {}, tag() {} } });

/** An image becomes a link to it, since fetching it could send the conversation away. @param {Element} image */
function linkTo(image) {
  const link = image.ownerDocument.createElement("a");
  link.setAttribute("href", image.getAttribute("src") ?? "");
  link.textContent = `Image: ${image.getAttribute("alt") || image.getAttribute("src")}`;
  image.replaceWith(link);
}

/** Leaves only what Markdown needs, in case the parser lets more through. @param {Element} node */
function restrict(node) {
  if (!TAGS.has(node.localName)) return node.replaceWith(node.textContent);
  const address = node.getAttribute("href") ?? "";
  const language = node.className.match(/^language-(\S+)/)?.[1];
  for (const name of node.getAttributeNames()) if (!ATTRIBUTES.has(name)) node.removeAttribute(name);
  if (language) node.dataset.language = language;
  if (node.localName === "a" && /^(https?|mailto):/i.test(address))
    Object.assign(node, { href: address, title: address, target: "_blank", rel: "noopener noreferrer" });
}

/** @param {Element} parent @param {(string | {type: string, content: any})[]} tokens Prism's */
function addTokens(parent, tokens) {
  for (const token of tokens) {
    if (typeof token === "string") parent.append(token);
    else addTokens(add(parent, "span", `token-${token.type}`), [token.content].flat());
  }
}

/** A block of code under a bar with its language and a button. @param {string} code @returns {HTMLElement} */
export function codeBlock(code, language = "", title = language) {
  const block = Object.assign(document.createElement("div"), { className: "code" });
  const bar = add(block, "div", "bar");
  add(bar, "span", "", title);
  addCopyButton(bar, code);
  const name = language.toLowerCase().replace("c++", "cpp");
  const grammar = Object.hasOwn(Prism.languages, name) && Prism.languages[name];
  const highlights = typeof grammar === "object" && code.length <= MAX_HIGHLIGHTED;
  addTokens(add(add(block, "pre", ""), "code", ""), highlights ? Prism.tokenize(code, grammar) : [code]);
  return block;
}

/** @param {string} text @returns {Node} */
export function fromMarkdown(text) {
  // Nothing in a template loads or runs.
  const template = document.createElement("template");
  try {
    template.innerHTML = marked.parse(text);
  } catch {
    return new Text(text); // Quotes or lists nest deeper than the stack.
  }
  const { content } = template;
  content.querySelectorAll("img").forEach(linkTo);
  content.querySelectorAll("*").forEach(restrict);
  for (const code of content.querySelectorAll("pre > code"))
    code.parentNode.replaceWith(codeBlock(code.textContent.replace(/\n$/, ""), code.dataset.language));
  return content;
}
