// Bytes, and their spellings as text. Typed arrays are little-endian in every browser, as the format is.
import { Unreadable } from "./faults.js";

const BASE64 = /^[A-Za-z0-9+/]*={0,2}$/;
const ENCODER = new TextEncoder();
const DECODER = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export const utf8 = (text) => ENCODER.encode(text);

/** Null unless the bytes are UTF-8. */
export function textOf(bytes) {
  try {
    return DECODER.decode(bytes);
  } catch {
    return null;
  }
}

/** A file that an editor or a mail program may have saved. */
export function fileText(bytes) {
  const text = textOf(bytes);
  if (text === null || text.slice(0, 4096).split("\0").length > 2)
    throw new Unreadable("it is not UTF-8 text");
  return text.replace(/^\ufeff/, "");
}

export function joined(parts) {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

export const sameBytes = (one, other) =>
  one.length === other.length && one.every((byte, i) => byte === other[i]);

export const eightBytes = (number) => new Uint8Array(BigUint64Array.of(BigInt(number)).buffer);

export const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);

export const viewOf = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);

export const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

export const fromHex = (text) => Uint8Array.from(text.match(/../g), (pair) => parseInt(pair, 16));

/** Null unless the text is padded base64. */
export function fromBase64(text) {
  if (text.length % 4 || !BASE64.test(text)) return null;
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

/** Also null if a spare bit is set, since the same bytes would then have a second spelling. */
export function fromExactBase64(text) {
  return /[^AQgw]==$|[^AEIMQUYcgkosw048=]=$/.test(text) ? null : fromBase64(text);
}
