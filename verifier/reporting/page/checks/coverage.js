// Does the receipt name the person's own rows?
import { joined, sameBytes } from "../encoding/bytes.js";
import { withinLimit } from "../encoding/faults.js";
import { DIGEST, tagged } from "../protocol/hashing.js";

const MOST_TRIES = 1_000_000;
const MOST_HASHED_BYTES = 4e9;
const TRIES_AT_ONCE = 32;

/** The rows that no salt opens, counted from 1. A record stands for one row, so a repeated row needs two. */
export async function uncoveredRows({ salts, request }, rows) {
  const most = Math.min(MOST_TRIES, MOST_HASHED_BYTES / rows[0].length);
  withinLimit(salts.length * rows.length, most, "the number of its rows");
  const left = [...rows.keys()];
  for (const [record, salt] of salts.entries()) {
    const commitment = request.records.subarray(DIGEST * record, DIGEST * (record + 1));
    for (let start = 0; start < left.length; start += TRIES_AT_ONCE) {
      const tries = left
        .slice(start, start + TRIES_AT_ONCE)
        .map((row) => tagged("record", joined([salt, rows[row]])));
      const match = (await Promise.all(tries)).findIndex((tried) => sameBytes(tried, commitment));
      if (match < 0) continue;
      left.splice(start + match, 1);
      break;
    }
  }
  return left.map((row) => row + 1);
}
