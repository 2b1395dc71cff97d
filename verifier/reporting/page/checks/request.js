// What a site or a log shows of a receipt's request. receipts.md, "Honoured", has the rules.
import { hex, sameBytes } from "../encoding/bytes.js";
import { Undecidable, need } from "../encoding/faults.js";
import { keysOf } from "../protocol/entries.js";
import { DIGEST } from "../protocol/hashing.js";
import { isSignedBy } from "../protocol/heads.js";
import { leafHash, rootAt } from "../protocol/merkle.js";

const MOST_SUCCESSORS = 1000;

/** The source with its `keys`, once its head is signed and its hashes are that head's. */
export async function authenticated(source) {
  const { head, seal, rotations, node } = source;
  const keys = await keysOf(seal, rotations, head.origin);
  need(await isSignedBy(head, keys.at(-1)), "the signature does not hold");
  need(sameBytes(await rootAt(node, head.size), head.root), "the content is not what was signed");
  return { ...source, keys };
}

/** Whether the log begins with that earlier head. Null if it has not got that far. */
export async function continues({ head, node }, earlier) {
  return earlier.size > head.size ? null : sameBytes(await rootAt(node, earlier.size), earlier.root);
}

/** What the returns after a request mean for it. Each has an `index`, a `date`, and `askers` as hex digits. */
export function returnOf({ index, request: { asker } }, returns) {
  const concerns = ({ askers }) => (asker ? askers.includes(hex(asker)) : !askers.length);
  const entry = returns.find((one) => one.index > index && concerns(one));
  return entry && { entry, facts: { request: asker ? "returned" : "maybe-returned", returned: entry.date } };
}

/** The proven return, if any, of whoever made that request. */
async function returnIn(log, receipt) {
  const askersOf = ({ askers }) => hex(askers).match(new RegExp(`.{${2 * DIGEST}}`, "g")) ?? [];
  const back = returnOf(
    receipt,
    log.returns.map((entry) => ({ ...entry, askers: askersOf(entry) })),
  );
  if (back) await prove(log, back.entry);
  return back;
}

/** Through each log that a retirement names. `open(origin, key)` gives that log, or nothing. */
async function followSuccessors({ request }, first, open) {
  const facts = { successor: null, successors: [], later_keys: [] };
  for (let log = first, count = 0; log.retirement; count++) {
    await prove(log, log.retirement);
    const { successor, key } = log.retirement;
    if (!successor) break;
    need(key && count < MOST_SUCCESSORS, "their chain of logs has no end");
    if (!(log = await open(successor, key))) return { log: "unsettled", moved: true };
    Object.assign(facts, {
      successor,
      successors: [...facts.successors, successor],
      replaced: true,
      later_keys: [...facts.later_keys, ...log.keys.map(hex)],
    });
    const back = await returnIn(log, { index: 0, request });
    if (log.doubt) return { ...facts, log: "unsettled", reason: log.doubt, ...back?.facts };
    if (back) return { ...facts, log: "holds", ...back.facts };
  }
  return facts;
}

/** Throws if the source settles nothing. */
export async function requestIn(receipt, log, open) {
  if (log.head.origin !== receipt.head.origin) {
    if (log.seal.supersedes) return { log: "unsettled", moved: true };
    throw new Undecidable("it belongs to another model than your receipt");
  }
  const continued = await continues(log, receipt.head);
  const replaced =
    receipt.index < log.head.size && !sameBytes(await log.node(0, receipt.index), receipt.leaf);
  if (continued === false || replaced)
    return { log: "contradicts", reason: "the company has signed another history" };
  if (!continued) throw new Undecidable("it is older than your receipt");

  const back = await returnIn(log, receipt);
  if (log.doubt) return { log: "unsettled", reason: log.doubt, ...back?.facts };
  if (back) return { log: "holds", ...back.facts };

  const followed = await followSuccessors(receipt, log, open);
  if (followed.log) return followed;
  const { asker } = receipt.request;
  const last = Math.max(receipt.index, asker ? log.lastRequest(asker) : 0);
  return { ...followed, last_entry: last, ...(await releaseIn(receipt, log, last)) };
}

async function releaseIn(receipt, log, last) {
  const { records, received } = receipt.request;
  const release = await log.honouring(last);
  if (!release && log.retirement) return { log: "holds", request: "released", released: log.retirement.date };
  if (!release) return { log: "holds", request: "pending" };
  if (!release.unsigned) {
    await prove(log, release);
    const serves = release.kind === "release" && (release.serves ?? release.index);
    need(
      serves > (records.length ? receipt.index : 0),
      "the model that they name is older than your request",
    );
  }
  const released = records.length || release.date > received ? release.date : received;
  return { log: "holds", request: "released", released };
}

async function prove({ head, node }, { index, stored }) {
  const isThere = index < head.size && sameBytes(await node(0, index), await leafHash(stored));
  need(isThere, `entry ${index} is not the one that was signed`);
}
