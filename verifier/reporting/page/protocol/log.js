// format.md, "The log": frames, the tree and the signatures. That says nothing yet about its history.
import { sameBytes, textOf, utf8, viewOf } from "../encoding/bytes.js";
import { Invalid, Undecidable, Unreadable, attempt, need, withinLimit } from "../encoding/faults.js";
import { unpack } from "../encoding/msgpack.js";
import { is } from "../encoding/shapes.js";
import { ENTRY_FIELDS, checkRotation, decodeEntry, originOf } from "./entries.js";
import { DIGEST, eachOf } from "./hashing.js";
import { isSignedBy, parseHead } from "./heads.js";
import { merkleLevels, rootAt } from "./merkle.js";

const MAGIC = Uint8Array.of(0x89, 0x50, 0x4f, 0x55, 0x4c, 0x0d, 0x0a, 0x1a);
const [ENTRY_FRAME, HEAD_FRAME] = utf8("EH");
const FRAME_HEADER = 5;
const LONGEST_ROTATION = 1024;
const MOST_ENTRIES = 2_000_000;

export const isLog = (bytes) => sameBytes(bytes.subarray(0, MAGIC.length), MAGIC);

/**
 * What a log shows even if an entry cannot be read, so that no such entry can hide a rewritten history:
 * its `size` entries up to the last head that fits them, and its keys. `fault` says why it goes no further.
 */
export async function outlineOf(bytes) {
  if (!isLog(bytes)) throw new Unreadable("this file is not a poul log");
  const { payloads, notes, end } = splitFrames(bytes);
  const levels = await merkleLevels(payloads);
  const origin = payloads.length ? await originOf(payloads[0]) : "";
  const read = await eachOf(notes.length, (i) => attempt(() => fittingHead(notes[i], origin, levels)));
  const broken = read.findIndex(({ fault }) => fault);
  const heads = read.slice(0, broken < 0 ? read.length : broken).map(({ value }) => value);
  const size = heads.at(-1)?.size ?? 0;
  const damage = holdsSignature(bytes.subarray(end)) && new Invalid("it is damaged before a later signature");
  return {
    origin: size ? origin : "",
    size,
    heads,
    levels,
    payloads,
    keys: await skimKeys(payloads.slice(0, size), origin),
    whole: broken < 0 && end === bytes.length && size > 0,
    fault: read[broken]?.fault ?? damage,
  };
}

export async function continues(outline, head) {
  const reaches = head.origin === outline.origin && head.size <= outline.size;
  return reaches && sameBytes(await rootAt(outline.levels, head.size), head.root);
}

/** The entries, if all of them can be read and every head is signed. */
export async function signedEntries({ origin, heads, payloads, fault }) {
  const entries = [];
  let key;
  for (const head of heads) {
    for (let index = entries.length; index < head.size; index++) {
      const entry = decodeEntry(payloads[index], `entry ${index}`);
      need((entry.kind === "seal") === (index === 0), "it does not open with its only seal");
      if (entry.kind === "rotation") {
        need(entry.index === index, `the change of key in entry ${index} was signed for another place`);
        await checkRotation(entry, origin, key);
      }
      if (["seal", "rotation"].includes(entry.kind)) key = entry.key;
      entries.push(entry);
    }
    need(await isSignedBy(head, key), `its first ${head.size} entries are not signed by its own key`);
  }
  if (fault) throw fault;
  if (!entries.length) throw new Undecidable("it is cut short before its first signature");
  return entries;
}

function splitFrames(bytes) {
  const [view, payloads, notes] = [viewOf(bytes), [], []];
  let end = MAGIC.length;
  for (let offset = end; offset + FRAME_HEADER <= bytes.length;) {
    const [kind, start] = [bytes[offset], offset + FRAME_HEADER];
    offset = start + view.getUint32(offset + 1, true);
    if (![ENTRY_FRAME, HEAD_FRAME].includes(kind) || offset > bytes.length) break;
    if (kind === ENTRY_FRAME) {
      withinLimit(payloads.push(bytes.subarray(start, offset)), MOST_ENTRIES, "the number of its entries");
      continue;
    }
    notes.push({
      stored: bytes.subarray(start, offset),
      first: notes.at(-1)?.size ?? 0,
      size: payloads.length,
    });
    end = offset;
    if (notes.at(-1).first === payloads.length) break; // invalid, and so the last that counts
  }
  return { payloads, notes, end };
}

async function fittingHead({ stored, first, size }, origin, levels) {
  need(first < size, "one of its signatures covers nothing new");
  const head = parseHead(textOf(stored) ?? "");
  const fits =
    head.origin === origin && head.size === size && sameBytes(head.root, await rootAt(levels, size));
  need(fits, `entries ${first} to ${size - 1} are not the ones that were signed`);
  return head;
}

/** A crash never leaves a whole signature line in a tail. */
function holdsSignature(tail) {
  const find = (bytes, wanted) => {
    for (let at = bytes.indexOf(wanted[0]); at >= 0; at = bytes.indexOf(wanted[0], at + 1)) {
      if (sameBytes(bytes.subarray(at, at + wanted.length), wanted)) return at;
    }
    return -1;
  };
  const line = find(tail, utf8("\n\n— poul/"));
  return line >= 0 && find(tail.subarray(line, line + 200), utf8("=\n")) >= 0;
}

/** The sealed key, and each that both keys of a rotation handed over to. */
async function skimKeys(payloads, origin) {
  const keys = [];
  for (const [index, payload] of payloads.entries()) {
    if (index && (!keys.length || payload.length > LONGEST_ROTATION)) continue;
    await attempt(async () => {
      const fields = is.map(unpack(payload, "an entry").value, "an entry");
      if (index && fields.get("kind") !== "rotation") return;
      if (index) await checkRotation(is.some(ENTRY_FIELDS.rotation)(fields, "an entry"), origin, keys.at(-1));
      keys.push(is.bytes(DIGEST)(fields.get("key"), "a key"));
    });
  }
  return keys;
}
