// format.md, "Messages": the types of fields. A shape takes a decoded value, and returns it typed or throws.
// Both decoders give a Map for a map, and a `Real` for a float, which may not stand for an integer.
import { fromBase64 } from "./bytes.js";
import { Invalid, need, quoted } from "./faults.js";

export class Real {
  constructor(value) {
    this.value = value;
  }
}

const plainly = (fits) => (value, what) => {
  if (!fits(value)) throw new Invalid(`${what} is malformed`);
  return value;
};

const isInteger = (value) => typeof value === "number" || typeof value === "bigint";

export function isDate(text) {
  const time = /^(?!0000)\d{4}-\d\d-\d\d$/.test(text) && Date.parse(text);
  return Number.isFinite(time) && new Date(time).toISOString().startsWith(text);
}

export const is = {
  anything: (value) => value,
  flag: plainly((value) => typeof value === "boolean"),
  text: plainly((value) => typeof value === "string"),
  name: plainly((value) => typeof value === "string" && value.length <= 800 && [...value].length <= 400),
  date: plainly((value) => typeof value === "string" && isDate(value)),
  map: plainly((value) => value instanceof Map),
  matching: (pattern) => plainly((value) => typeof value === "string" && pattern.test(value)),
  oneOf: (...values) => plainly((value) => values.includes(value)),

  integer(least = 0, most = 2n ** 62n) {
    const shape = plainly((value) => isInteger(value) && value >= least && value <= most);
    return (value, what) => Number(shape(value, what));
  },

  bytes: (length) => plainly((value) => value instanceof Uint8Array && (!length || value.length === length)),

  /** Items of that width, back to back. */
  packed: (width, least = 0) =>
    plainly(
      (value) => value instanceof Uint8Array && value.length % width === 0 && value.length >= least * width,
    ),

  base64: (length) => (value, what) => is.bytes(length)(fromBase64(is.text(value, what)), what),

  list(item, most = Infinity) {
    const shape = plainly((value) => Array.isArray(value) && value.length <= most);
    return (value, what) => shape(value, what).map((part) => item(part, what));
  },

  /** A field that may be left out. Only one without a default may also be written as nil. */
  optional:
    (shape, fallback = null) =>
    (value, what) =>
      value === undefined || (value === null && fallback === null) ? fallback : shape(value, what),

  /** Reads these fields of a map, and lets any others pass. */
  some: (fields) => (value, what) => {
    const map = is.map(value, what);
    const read = ([name, shape]) => [name, shape(map.get(name), `the field “${name}” of ${what}`)];
    return Object.fromEntries(Object.entries(fields).map(read));
  },

  message: (fields) => (value, what) => {
    for (const key of is.map(value, what).keys()) {
      need(Object.hasOwn(fields, key), `${what} has the unknown field ${quoted(key)}`);
    }
    return is.some(fields)(value, what);
  },
};
