// Every error that the page raises on purpose. Only `Invalid` may lead to a "no".

/** The content contradicts itself or the protocol. */
export class Invalid extends Error {}

/** The content is incomplete, too large, or newer than this page. */
export class Undecidable extends Error {}

/** The person's file is not what it was given as, or is in a form that the page does not read. */
export class Unreadable extends Error {}

export function need(condition, otherwise) {
  if (!condition) throw new Invalid(otherwise);
}

export function withinLimit(value, limit, what) {
  if (value > limit) throw new Undecidable(`${what} is too large for this page`);
}

/** Gives `{ value }`, or `{ fault }` for an error of the kinds above. Any other is a fault of the page. */
export async function attempt(work) {
  try {
    return { value: await work() };
  } catch (fault) {
    if ([Invalid, Undecidable, Unreadable].some((kind) => fault instanceof kind)) return { fault };
    throw fault;
  }
}

/** Others' text in a sentence of ours: cut short, and unable to end its own quotation. */
export function quoted(text, most = 80) {
  const shown = text.length > most ? `${text.slice(0, most)}…` : text;
  return `“${shown.replace(/[“”]/g, '"')}”`;
}
