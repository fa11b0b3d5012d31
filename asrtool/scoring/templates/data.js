// What report.py wrote. A result is one system's alignment of one utterance, and a step of it is
// [kind, reference token, hypothesis token], with "" for a side that has none.

const byId = (id) => document.getElementById(id);
const { unit, joiner, tokenName, unspaced, names, utterances, subsets } = JSON.parse(byId("data").textContent);
const SAID = 1, HEARD = 2;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const resultsOf = (utterance) => utterance.results.filter(Boolean);
const totalOf = (utterance, count) => sum(resultsOf(utterance).map((result) => result[count]));

// A correct stretch is packed as one string, and unpacked when it is first needed.
function stepsOf(result) {
  const unpack = (stretch) => (joiner ? stretch.split(joiner) : [...stretch]).map((token) => ["C", token, token]);
  result.steps ??= result.packed.flatMap((part) => (typeof part === "string" ? unpack(part) : [part]));
  return result.steps;
}

// For each step, how many reference tokens come before it. This is the same scale for every system.
function positionsOf(result) {
  let position = 0;
  result.positions ??= stepsOf(result).map(([kind]) => (kind === "I" ? position : position++));
  return result.positions;
}
