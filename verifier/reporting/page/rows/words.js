// records.md, "Cells": the clean, folded and keyword forms of a text, and its tokens.

const SPACES = /[\p{White_Space}\x1c-\x1f]+/u;
const SPACE_OR_NONE = /^[\p{White_Space}\x1c-\x1f]$/u;
const INVISIBLE = /^[\ufeff\u200b\u2060\u200e\u200f\u202a\u202c\0]$/;
const TOKEN = /(?:(?![\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff])[\p{L}\p{N}_])+|[^ ]/gu;

function stripped(text, padding) {
  let [start, end] = [0, text.length];
  while (start < end && padding.test(text[start])) start++;
  while (start < end && padding.test(text[end - 1])) end--;
  return text.slice(start, end);
}

export const isBlank = (text) => !stripped(text, SPACE_OR_NONE);

export const clean = (text) =>
  [SPACE_OR_NONE, INVISIBLE, SPACE_OR_NONE].reduce(stripped, text.normalize("NFKC"));

export const spaced = (text) => clean(text).split(SPACES).join(" ");

/** Unicode's full case folding, which JavaScript lacks. The tests compare it with Python's for every letter. */
export function casefold(text) {
  return text.replace(/[A-Z]|\P{ASCII}/gu, (letter) => {
    if (letter === "ı") return letter;
    const upper = letter.toLowerCase().toUpperCase();
    return /\p{Script=Cherokee}/u.test(letter)
      ? upper
      : [...upper].map((part) => part.toLowerCase()).join("");
  });
}

export const fold = (text) => casefold(spaced(text));

export const keyword = (text) => spaced(text).replace(/^(-?\p{Nd}+)[.,]00?$/u, "$1");

/** The tokens of a text, and then its pairs of neighbours. */
export function ngrams(text) {
  const tokens = fold(text).match(TOKEN) ?? [];
  return [...tokens, ...tokens.slice(1).map((token, i) => `${tokens[i]} ${token}`)];
}
