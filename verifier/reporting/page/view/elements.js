// The only way that text reaches the page. It is never parsed as HTML, and the page's policy forbids that too.

const HIDDEN_CHARACTERS = /[\p{C}\p{Zl}\p{Zp}]/gu;
const SET_APART = /(“[^”]*”|\b[0-9a-f]{64}\b)/;

export const byId = (id) => document.getElementById(id);

/** Others' text may hold characters that reverse a line, or that cannot be seen. */
export const visible = (text) =>
  text.replace(
    HIDDEN_CHARACTERS,
    (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`,
  );

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return made;
}

/** Quotations and keys are set apart, so that nobody's name can pass for the page's own words. */
export function sentence(tag, text) {
  const part = (piece, place) =>
    place % 2 ? element(piece.startsWith("“") ? "bdi" : "code", { translate: false }, piece) : piece;
  return element(tag, {}, ...text.split(SET_APART).map(part));
}
