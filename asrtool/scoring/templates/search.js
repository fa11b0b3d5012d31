// Which utterances a view lists, and where it matches in them. A match is [first step, last step].

const UNSPACED = new RegExp(`[${unspaced}]`, "u");
const LETTER = `(?:(?![${unspaced}])[\\p{L}\\p{M}\\p{N}])`; // of a script that has spaces between words
const APOSTROPHE = "['’‘ʼ]";
const ANY_I = "[iıİ]"; // which of these are each other's capitals depends on the language

function characterPattern(character) {
  if (character === "*") return "[\\p{L}\\p{M}\\p{N}]*";
  const alike = [APOSTROPHE, ANY_I].find((pattern) => new RegExp(pattern, "iu").test(character));
  const literal = alike ?? `\\u{${character.codePointAt(0).toString(16)}}`;
  return UNSPACED.test(character) ? ` ?${literal} ??` : literal; // tokens are joined by spaces
}

// Whole words in any case, with any punctuation between them. Null for an empty search.
function searchPattern(search) {
  const words = search.normalize().split(/\s+/).filter((word) => word.replaceAll("*", ""));
  if (!words.length) return null;
  const patterns = words.map((word) => [...word.replace(/\*+/g, "*")].map(characterPattern).join(""));
  if (unit === "char") return new RegExp(patterns.join(""), "giu"); // its text has no spaces left
  // Anywhere but inside a word, which takes in an apostrophe between its letters.
  const boundary = `(?!(?<=${LETTER})${APOSTROPHE}?${LETTER}|(?<=${LETTER}${APOSTROPHE})${LETTER})`;
  return new RegExp(boundary + patterns.join("[\\s\\p{P}]+") + boundary, "giu");
}

// The reference or the hypothesis as one text, and the offset at which each step ends in it.
function sideOf(result, side) {
  result.sides ??= {};
  if (!result.sides[side]) {
    const tokens = stepsOf(result).map((step) => step[side] && step[side] + joiner);
    let offset = 0;
    result.sides[side] = { text: tokens.join(""), ends: tokens.map((token) => (offset += token.length)) };
  }
  return result.sides[side];
}

function findWords(result, pattern) {
  return [SAID, HEARD].flatMap((side) => {
    const { text, ends } = sideOf(result, side);
    let step = 0;
    const stepAt = (offset) => {
      while (ends[step] <= offset) step++;
      return step;
    };
    return [...text.matchAll(pattern)].map((match) => {
      const start = match.index + match[0].search(/\S/);
      return [stepAt(start), stepAt(match.index + match[0].length - 1)];
    });
  });
}

function findError(result, said = "", heard = "") {
  const isIt = (step) => step[0] !== "C" && step[SAID] === said && step[HEARD] === heard;
  return stepsOf(result).flatMap((step, index) => (isIt(step) ? [[index, index]] : []));
}

// In order, with those that overlap as one: a correct word is found on both sides.
function merge(matches) {
  const merged = [];
  for (const [first, last] of matches.sort((a, b) => a[0] - b[0])) {
    const previous = merged.at(-1);
    if (previous && first <= previous[1]) previous[1] = Math.max(previous[1], last);
    else merged.push([first, last]);
  }
  return merged;
}

// The matches in each system's result, or null if the view leaves the utterance out.
function matchesIn(utterance, view, pattern) {
  const findInEach = (find) => utterance.results.map((result) => (result && find ? find(result) : []));
  const isEmpty = (found) => found.every((matches) => !matches.length);
  const wantsError = view.said || view.heard;
  const errors = findInEach(wantsError && ((result) => findError(result, view.said, view.heard)));
  if (wantsError && isEmpty(errors)) return null;
  const words = findInEach(pattern && ((result) => findWords(result, pattern)));
  if (pattern && isEmpty(words) && `${utterance.id}\0${utterance.speaker}`.search(pattern) < 0) return null;
  return errors.map((matches, system) => merge([...matches, ...words[system]]));
}

// Larger keys come first, and equal ones stay in the order of their ids.
const SORT_KEYS = {
  rate: (utterance) => totalOf(utterance, "errors") / Math.max(totalOf(utterance, "total"), 1),
  length: (utterance) => resultsOf(utterance)[0].total,
  id: () => 0,
};

// Each entry has an utterance and its matches.
function select(view) {
  const pattern = searchPattern(view.search ?? "");
  const { amounts } = subsets[view.show ?? "errors"];
  const listed = utterances.flatMap((utterance, index) => {
    if (view.show && !amounts[index]) return [];
    if (view.speaker && view.speaker !== utterance.speaker) return [];
    if (view.utterance && view.utterance !== utterance.id) return [];
    const matches = matchesIn(utterance, view, pattern);
    const key = view.sort ? SORT_KEYS[view.sort](utterance) : amounts[index];
    return matches ? [{ utterance, matches, key }] : [];
  });
  return listed.sort((a, b) => b.key - a.key);
}
