// format.md, "Batches", and trees.md, "Plan and program": a stage's steps, and the records of each.
import { bytesOf, joined } from "../encoding/bytes.js";
import { BATCH_DIGEST } from "./entries.js";
import { eachOf, keyedStream, sha256, tagged, taggedBytes } from "./hashing.js";

const DRAWS_AT_ONCE = 2 ** 18;

const passes = (plan, count) => Math.ceil((2 * plan.epochs * count) / ((plan.slices + 1) * plan.batch_size));

// `draws` is what deriving the batches costs. `digests` gives them as a stage's entry must hold them.
export const SAMPLERS = new Map([
  [
    "permutations/1",
    {
      steps: passes,
      draws: (plan, count, steps) => steps * plan.batch_size + count,
      digests: permutedDigests,
    },
  ],
  // These batches come from a secret seed, which only an auditor gets.
  ["poisson/1", { steps: passes, draws: () => 0, digests: null }],
  [
    "rounds/1",
    {
      steps: (plan) => Math.ceil(plan.epochs / plan.slices),
      draws: (plan, count, steps) => count + steps,
      digests: async (plan, key, members, steps) =>
        joined(Array(steps).fill((await tagged("batch", key, bytesOf(members))).subarray(0, BATCH_DIGEST))),
    },
  ],
]);

async function permutedDigests(plan, key, members, steps) {
  const size = plan.batch_size;
  const order = bytesOf(await permutations(key, members, steps * size));
  const message = taggedBytes("batch", key, new Uint8Array(4 * size));
  const digests = new Uint8Array(BATCH_DIGEST * steps);
  await eachOf(steps, async (step) => {
    // WebCrypto copies its input at once, so one buffer serves all steps.
    message.set(order.subarray(4 * size * step, 4 * size * (step + 1)), message.length - 4 * size);
    digests.set((await sha256(message)).subarray(0, BATCH_DIGEST), BATCH_DIGEST * step);
  });
  return digests;
}

/** The first `length` positions of the members' permutations, one after another. */
async function permutations(key, members, length) {
  const count = members.length;
  const order = new Uint32Array(Math.ceil(length / count) * count);
  const stream = await keyedStream(key, "order", 0, "");
  const stride = 2 * count * Math.ceil(DRAWS_AT_ONCE / (2 * count));
  const sorted = sorter(count);
  for (let first = 0; first < order.length; first += stride) {
    const draws = await stream(first, Math.min(stride, order.length - first));
    for (let start = 0; 2 * start < draws.length; start += count) {
      const indices = sorted(draws.subarray(2 * start, 2 * (start + count)));
      for (let i = 0; i < count; i++) order[first + start + i] = members[indices[i]];
    }
  }
  return order;
}

/**
 * A function that gives the indices of `count` draws in ascending order, with each draw's lowest bits replaced by
 * its index. Draws are uniform, so putting them into buckets by their highest bits leaves only neighbours to sort.
 */
function sorter(count) {
  const bits = 32 - Math.clz32(count);
  const [starts, indices, highs] = [
    new Int32Array(2 ** bits + 1),
    new Int32Array(count),
    new Uint32Array(count),
  ];
  return (words) => {
    starts.fill(0);
    for (let i = 0; i < count; i++) starts[(words[2 * i + 1] >>> (32 - bits)) + 1]++;
    for (let bucket = 1; bucket < starts.length; bucket++) starts[bucket] += starts[bucket - 1];
    for (let i = 0; i < count; i++) {
      const place = starts[words[2 * i + 1] >>> (32 - bits)]++;
      indices[place] = i;
      highs[place] = words[2 * i + 1];
    }
    // Both passes keep equal draws in the order of their indices.
    for (let next = 1; next < count; next++) {
      const index = indices[next];
      const high = highs[next];
      let at = next;
      for (; at && highs[at - 1] >= high; at--) {
        if (highs[at - 1] === high && words[2 * indices[at - 1]] >>> bits <= words[2 * index] >>> bits) break;
        indices[at] = indices[at - 1];
        highs[at] = highs[at - 1];
      }
      indices[at] = index;
      highs[at] = high;
    }
    return indices;
  };
}
