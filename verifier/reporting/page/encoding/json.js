// format.md, "Files that people pass around". `JSON.parse` alone would hide a repeated key, and 1.0 as 1.
import { fileText } from "./bytes.js";
import { Unreadable, need } from "./faults.js";
import { Real } from "./shapes.js";

const DEEPEST_JSON = 100;

export function parseJson(text, what) {
  try {
    JSON.parse(text);
  } catch {
    throw new Unreadable("it is cut short, or is another kind of file");
  }
  const tokens = jsonTokens(text);
  const next = () => tokens.next().value;

  function read(token, depth) {
    if (depth > DEEPEST_JSON) throw new Unreadable("it is nested too deeply");
    if (token === "[") {
      const list = [];
      while ((token = next()) !== "]") list.push(read(token, depth + 1));
      return list;
    }
    if (token === "{") {
      const map = new Map();
      while ((token = next()) !== "}") {
        need(!map.has(JSON.parse(token)), `${what} has one field twice`);
        map.set(JSON.parse(token), read(next(), depth + 1));
      }
      return map;
    }
    const value = JSON.parse(token);
    if (typeof value === "string" && /\p{Surrogate}/u.test(value))
      throw new Unreadable("it is not valid text");
    if (typeof value !== "number") return value;
    if (/[.eE]/.test(token)) return new Real(value);
    return Number.isSafeInteger(value) ? value : BigInt(token);
  }

  return read(next(), 0);
}

/** Of text that is known to be JSON, so commas and colons say nothing. */
function* jsonTokens(text) {
  const token = /["[\]{}]|[-+.\w]+/g;
  for (let match; (match = token.exec(text));) {
    if (match[0] === '"') {
      let end = token.lastIndex;
      while (text[end] !== '"') end += text[end] === "\\" ? 2 : 1;
      token.lastIndex = end + 1;
    }
    yield text.slice(match.index, token.lastIndex);
  }
}

/** A file whose `format` is `poul-NAME/N`. Another kind of file is the person's slip, never a lie. */
export function parseDocument(bytes, name, versions) {
  const fields = parseJson(fileText(bytes), `the ${name}`);
  const format = fields instanceof Map ? fields.get("format") : null;
  if (typeof format !== "string" || !format.startsWith(`poul-${name}/`)) {
    throw new Unreadable(`it is not a ${name}`);
  }
  if (!versions.some((version) => format === `poul-${name}/${version}`)) {
    throw new Unreadable("it is newer than this page");
  }
  return fields;
}

/** The spelling that a certificate's signature covers: sorted keys, and no white space. */
export function canonicalJson(value) {
  if (Array.isArray(value)) return `[${value.map(canonicalJson).join(",")}]`;
  if (!(value instanceof Map)) return typeof value === "bigint" ? String(value) : JSON.stringify(value);
  const pair = (key) => `${JSON.stringify(key)}:${canonicalJson(value.get(key))}`;
  return `{${[...value.keys()].sort(byCodePoint).map(pair).join(",")}}`;
}

function byCodePoint(one, other) {
  let place = 0;
  while (place < one.length && one[place] === other[place]) place++;
  return (one.codePointAt(place) ?? -1) - (other.codePointAt(place) ?? -1);
}
