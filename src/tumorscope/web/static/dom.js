// DOM helpers. Text is inserted as text nodes only, so a file name is never parsed as markup.

export const getElement = (id) => document.getElementById(id);

/** Create an element. Children that are null, false or empty are left out. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** Replace the children of `parent`, and keep the focus on the control with the same ID. */
export function replaceContent(parent, children) {
  const focusedId = parent.contains(document.activeElement) && document.activeElement.id;
  parent.replaceChildren(...children.filter(Boolean));
  if (focusedId) getElement(focusedId)?.focus({ preventScroll: true });
}

/** Set the text of a live region only if it changed, so that it is not announced again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Show `message` until it is dismissed. An empty message hides the notice. */
export function showNotice(message) {
  getElement("notice-text").textContent = message;
  getElement("notice").hidden = !message;
}
