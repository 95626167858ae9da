// What the browser keeps. Each conversation has a key of its own, so two tabs do not overwrite each other's.

/** @typedef {{id: string, time: number, messages: import("./api.js").Message[]}} Conversation */

// The number is the version of the format.
const PREFIX = "chaski/1/";
const CHAT = `${PREFIX}chat/`;

/** @returns {Conversation} */
export function newConversation() {
  return { id: crypto.getRandomValues(new Uint32Array(2)).join("-"), time: Date.now(), messages: [] };
}

/** @param {string} key @returns {any} null if it is absent or damaged */
function read(key) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

/** @returns {Conversation[]} the newest first */
export function conversations() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(CHAT));
  return keys.map(read).filter((one) => one?.messages?.length).sort((a, b) => b.time - a.time);
}

/** @param {string} id @returns {Conversation | null} */
export const load = (id) => read(CHAT + id);

/** @param {Conversation} conversation */
export const remove = (conversation) => localStorage.removeItem(CHAT + conversation.id);

/** It throws if the storage is full. @param {Conversation} conversation */
export function save(conversation) {
  // Another tab has changed this conversation meanwhile, so both versions are kept.
  const stored = load(conversation.id);
  if (stored && stored.time !== conversation.time) conversation.id = newConversation().id;
  if (conversation.messages.length === 0) return remove(conversation);
  const time = Date.now();
  localStorage.setItem(CHAT + conversation.id, JSON.stringify({ ...conversation, time }));
  conversation.time = time;
}

/** @returns {Record<string, string>} */
export const loadSettings = () => read(`${PREFIX}settings`) ?? {};

/** @param {Record<string, string>} settings */
export const saveSettings = (settings) => localStorage.setItem(`${PREFIX}settings`, JSON.stringify(settings));
