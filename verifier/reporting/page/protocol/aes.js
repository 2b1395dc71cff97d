// AES-256 on single blocks (FIPS 197), which places the records. WebCrypto has no such mode, and a call for
// each record would take too long. Key and blocks are public, so the table lookups can leak nothing.
// A word is a column of the state, with its first row in the lowest byte.

const ROUNDS = 14;

const doubled = (byte) => ((byte << 1) ^ (byte & 0x80 ? 0x1b : 0)) & 0xff;
const rotated = (word, bits) => (word << bits) | (word >>> (32 - bits));

/** The inverse in GF(256), from the powers of 3, and then the affine map. */
function substitutions() {
  const powers = [1];
  while (powers.length < 256) powers.push(powers.at(-1) ^ doubled(powers.at(-1)));
  return Uint8Array.from({ length: 256 }, (_, byte) => {
    const inverse = byte && powers[255 - powers.indexOf(byte)];
    const spread = inverse ^ (inverse << 1) ^ (inverse << 2) ^ (inverse << 3) ^ (inverse << 4);
    return spread ^ (spread >> 8) ^ 0x63;
  });
}

const SUBSTITUTED = Int32Array.from(substitutions());
// What a substituted byte of the first row adds to its mixed column. The other rows add rotations of it.
const MIXED = SUBSTITUTED.map((s) => doubled(s) | (s << 8) | (s << 16) | ((doubled(s) ^ s) << 24));

/** A column whose four rows come from these four columns. */
const gathered = (table, a, b, c, d) =>
  table[a & 0xff] ^
  rotated(table[(b >>> 8) & 0xff], 8) ^
  rotated(table[(c >>> 16) & 0xff], 16) ^
  rotated(table[d >>> 24], 24);

function roundKeys(key) {
  const words = new Int32Array(4 * (ROUNDS + 1));
  words.set(new Int32Array(key.slice().buffer));
  for (let i = 8; i < words.length; i++) {
    let word = words[i - 1];
    if (i % 4 === 0) word = gathered(SUBSTITUTED, word, word, word, word);
    if (i % 8 === 0) word = rotated(word, 24) ^ (1 << (i / 8 - 1));
    words[i] = words[i - 8] ^ word;
  }
  return words;
}

/** A function that encrypts the four words at an offset. It reuses the array that it returns. */
export function blockCipher(key) {
  const keys = roundKeys(key);
  const block = new Uint32Array(4);
  return (words, offset) => {
    let a = words[offset] ^ keys[0];
    let b = words[offset + 1] ^ keys[1];
    let c = words[offset + 2] ^ keys[2];
    let d = words[offset + 3] ^ keys[3];
    for (let round = 1; round <= ROUNDS; round++) {
      const table = round < ROUNDS ? MIXED : SUBSTITUTED;
      block[0] = gathered(table, a, b, c, d) ^ keys[4 * round];
      block[1] = gathered(table, b, c, d, a) ^ keys[4 * round + 1];
      block[2] = gathered(table, c, d, a, b) ^ keys[4 * round + 2];
      block[3] = gathered(table, d, a, b, c) ^ keys[4 * round + 3];
      a = block[0] | 0;
      b = block[1] | 0;
      c = block[2] | 0;
      d = block[3] | 0;
    }
    return block;
  };
}
