// Finding one digest among millions. A `Map` of their spellings would take ten times the memory.

export const WORDS = 8; // of a digest

/** Digests by position, in a hash table with open addressing. */
export class DigestList {
  constructor(room) {
    this.count = 0;
    this.words = new Int32Array(WORDS * room);
    this.bits = Math.ceil(Math.log2(2 * room + 2));
    this.slots = new Int32Array(2 ** this.bits).fill(-1);
    // The company chooses the digests, and must not be able to make them collide here.
    this.factors = crypto.getRandomValues(new Int32Array(WORDS)).map((factor) => factor | 1);
  }

  slotOf(words, start) {
    let hash = 0;
    for (let i = 0; i < WORDS; i++)
      hash = Math.imul(hash ^ (hash >>> 15) ^ words[start + i], this.factors[i]);
    for (let slot = hash >>> (32 - this.bits); ; slot = (slot + 1) % this.slots.length) {
      if (this.slots[slot] < 0) return slot;
      let same = 0;
      while (same < WORDS && this.words[WORDS * this.slots[slot] + same] === words[start + same]) same++;
      if (same === WORDS) return slot;
    }
  }

  /** For each of these digests, the position at which it first appeared, or -1. */
  find(digests) {
    const words = new Int32Array(digests.slice().buffer);
    return new Int32Array(words.length / WORDS).map((_, i) => this.slots[this.slotOf(words, WORDS * i)]);
  }

  /** Returns what `find` now gives for them. */
  append(digests) {
    new Uint8Array(this.words.buffer).set(digests, 4 * WORDS * this.count);
    return new Int32Array(digests.length / (4 * WORDS)).map(() => {
      const slot = this.slotOf(this.words, WORDS * this.count);
      if (this.slots[slot] < 0) this.slots[slot] = this.count;
      this.count++;
      return this.slots[slot];
    });
  }

  /** The digests at these positions, back to back. */
  gather(positions) {
    const words = new Int32Array(WORDS * positions.length);
    for (let i = 0; i < positions.length; i++) {
      for (let word = 0; word < WORDS; word++)
        words[WORDS * i + word] = this.words[WORDS * positions[i] + word];
    }
    return words;
  }
}
