/** @param {string} id @returns {HTMLElement} */
export const element = (id) => document.getElementById(id);

/** @param {Element} parent @param {string} tag @param {string} className @returns {HTMLElement} */
export function add(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

/** @param {Element} parent @param {string} text @param {() => void} act @returns {HTMLButtonElement} */
export function addButton(parent, text, act) {
  return Object.assign(add(parent, "button", "", text), { type: "button", onclick: act });
}

/** @param {Element} parent @param {string} text */
export function addCopyButton(parent, text) {
  const button = addButton(parent, "Copy", () => {
    // navigator.clipboard exists only on localhost and HTTPS, and this works on any address.
    const put = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", put);
    if (document.execCommand("copy")) button.textContent = "Copied";
    document.removeEventListener("copy", put);
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}
