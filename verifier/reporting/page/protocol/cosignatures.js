// dates.md: a witness's key, and its cosignatures on heads.
import { fileText, fromExactBase64, hex, utf8, viewOf } from "../encoding/bytes.js";
import { Unreadable, need } from "../encoding/faults.js";
import { isSigned } from "./hashing.js";
import { keyId, parseHead, signaturesOf } from "./heads.js";

export const WITNESS_KEY = /^([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})$/i;

const COSIGNATURE = 4; // the type of the signature
const TIME_BYTES = 8;
const LAST_SECOND = 253_402_300_799; // of the year 9999

export async function parseWitnessKey(text) {
  const [, name, id, encoded] = WITNESS_KEY.exec(text) ?? [];
  const typed = name && fromExactBase64(encoded);
  if (
    typed?.[0] !== COSIGNATURE ||
    hex(await keyId(name, COSIGNATURE, typed.subarray(1))) !== id.toLowerCase()
  ) {
    throw new Unreadable("it is not a witness's key; give the file witness.vkey, or its one line");
  }
  return { name, key: typed.slice(1) };
}

/** The earliest second at which the witness cosigned the head, or Infinity if it has no line there. */
export async function cosignedAt(head, { name, key }) {
  let earliest = Infinity;
  for (const line of await signaturesOf(head, name, COSIGNATURE, key)) {
    const time = line.length > TIME_BYTES ? Number(viewOf(line).getBigUint64(0)) : 0;
    const message = utf8(`cosignature/v1\ntime ${time}\n${head.text}`);
    const holds =
      time > 0 && time <= LAST_SECOND && (await isSigned(key, message, line.subarray(TIME_BYTES)));
    need(holds, "it holds a false signature of the witness");
    earliest = Math.min(earliest, time);
  }
  return earliest;
}

/** Heads that stand one after another. Space around a line, and empty lines, do not matter. */
export function parseHeads(bytes) {
  const notes = [];
  for (const line of fileText(bytes)
    .split(/[\r\n]/)
    .map((text) => text.trim())
    .filter(Boolean)) {
    if (!notes.length || (notes.at(-1).length > 3 && !line.startsWith("—"))) notes.push([]);
    notes.at(-1).push(line);
  }
  return notes.map((lines) => parseHead([...lines.slice(0, 3), "", ...lines.slice(3), ""].join("\n")));
}
