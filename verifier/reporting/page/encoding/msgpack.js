// Strict msgpack (format.md, "Messages"), which also tells whether it has the one form that poul writes.
import { textOf, viewOf } from "./bytes.js";
import { Invalid, withinLimit } from "./faults.js";
import { Real } from "./shapes.js";

const MOST_ITEMS = 2_000_000;
const DEEPEST = 500;

/** Returns `{ value, plain }`. verification.md, "Every byte", defines a plain encoding. */
export function unpack(bytes, what) {
  const reader = new Unpacker(bytes, what);
  const value = reader.value(0);
  reader.expect(reader.offset === bytes.length);
  return { value, plain: reader.plain };
}

class Unpacker {
  constructor(bytes, what) {
    Object.assign(this, { bytes, what, view: viewOf(bytes), offset: 0, items: 0, plain: true });
    this.orders = new Map();
  }

  expect(condition) {
    if (!condition) throw new Invalid(`${this.what} is not well-formed`);
  }

  /** Passes over so many bytes, and returns where they begin. */
  skip(length) {
    this.expect(length <= this.bytes.length - this.offset);
    this.offset += length;
    return this.offset - length;
  }

  /** An integer of that width. Between the two bounds, a shorter form would have held it. */
  integer(type, width, lowest, highest) {
    const value = this.view[`get${width === 8 ? "Big" : ""}${type}${8 * width}`](this.skip(width));
    this.plain &&= value < lowest || value > highest;
    return Number.isSafeInteger(Number(value)) ? Number(value) : value;
  }

  /** `shortest` is the least value for which the narrowest of its kind's widths is needed. */
  unsigned(width, shortest, narrowest = 1) {
    return this.integer("Uint", width, 0, (width === narrowest ? shortest : 2 ** (4 * width)) - 1);
  }

  value(depth, isPlan = false) {
    const code = this.bytes[this.skip(1)];
    if (code < 0x80) return code;
    if (code < 0x90) return this.map(code - 0x80, depth);
    if (code < 0xa0) return this.array(code - 0x90, depth);
    if (code < 0xc0) return this.text(code - 0xa0);
    if (code >= 0xe0) return code - 0x100;
    const width = (first, narrowest = 1) => narrowest << (code - first);
    if (code === 0xc0) return null;
    if (code === 0xc2 || code === 0xc3) return code === 0xc3;
    if (code >= 0xde) return this.map(this.unsigned(width(0xde, 2), isPlan ? 0 : 16, 2), depth);
    if (code >= 0xdc) return this.array(this.unsigned(width(0xdc, 2), 16, 2), depth);
    if (code >= 0xd9) return this.text(this.unsigned(width(0xd9), 32));
    if (code >= 0xd0 && code <= 0xd3) {
      return this.integer("Int", width(0xd0), code === 0xd0 ? -32 : -(2 ** (4 * width(0xd0) - 1)), Infinity);
    }
    if (code >= 0xcc && code <= 0xcf) return this.unsigned(width(0xcc), 128);
    if (code === 0xcb) return new Real(this.view.getFloat64(this.skip(8)));
    if (code === 0xca) {
      this.plain = false;
      return new Real(this.view.getFloat32(this.skip(4)));
    }
    this.expect(code >= 0xc4 && code <= 0xc6);
    return this.binary(this.unsigned(width(0xc4), 0));
  }

  binary(length) {
    return this.bytes.subarray(this.skip(length), this.offset);
  }

  text(length) {
    const text = textOf(this.binary(length));
    this.expect(text !== null);
    return text;
  }

  enter(length, depth) {
    this.expect(depth < DEEPEST && length <= this.bytes.length - this.offset);
    withinLimit((this.items += length + 1), MOST_ITEMS, this.what);
  }

  array(length, depth) {
    this.enter(length, depth);
    return Array.from({ length }, () => this.value(depth + 1));
  }

  map(length, depth) {
    this.enter(length, depth);
    const map = new Map();
    while (map.size < length) {
      const key = this.value(depth + 1);
      this.expect(typeof key === "string" && !map.has(key));
      map.set(key, this.value(depth + 1, depth === 0 && key === "plan"));
    }
    const order = JSON.stringify([...map.keys()]);
    const keys = JSON.stringify([...map.keys()].sort());
    this.plain &&= (this.orders.get(keys) ?? order) === order;
    this.orders.set(keys, order);
    return map;
  }
}
