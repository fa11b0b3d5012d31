// The list of alignments. Transcripts only ever become text nodes, never markup.
"use strict";
const PAGE = 50; // utterances added at a time
const PARTS = 500; // of a long alignment, drawn at a time
const byId = (id) => document.getElementById(id);
const { joiner, utterances } = JSON.parse(byId("data").textContent);

let filter = null; // from a click on a speaker or an error
let matches = [];

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

// Choosing and sorting

const chosenResults = ({ results }) =>
  (byId("system").value ? [results[byId("system").value]] : results).filter(Boolean);
const errorsOf = (results) => results.map((result) => result.errors);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const fold = (text) => text.normalize().toLowerCase();
const query = () => fold(byId("search").value).trim().split(/\s+/).join(" ");

// Larger keys come first, and equal ones stay in the order of their ids.
const SORT_KEYS = {
  errors: (utterance) => sum(errorsOf(chosenResults(utterance))),
  length: (utterance) => sum(chosenResults(utterance).map((result) => result.total)),
  rate: (utterance) => SORT_KEYS.errors(utterance) / Math.max(SORT_KEYS.length(utterance), 1),
  difference: (utterance) => {
    const best = Math.min(...errorsOf(utterance.results.filter(Boolean)));
    return Math.max(...errorsOf(chosenResults(utterance))) - best;
  },
  id: () => 0,
};

// A part is a correct stretch of text, or [kind, reference token, hypothesis token].
function side(result, index) {
  const tokens = result.parts.map((part) => (typeof part === "string" ? part : part[index]));
  return tokens.filter(Boolean).join(joiner);
}

function holds(utterance, wanted) {
  utterance.names ??= fold(`${utterance.id}\n${utterance.speaker}`);
  return utterance.names.includes(wanted) || chosenResults(utterance).some((result) => {
    result.texts ??= fold(`${side(result, 1)}\n${side(result, 2)}`);
    return result.texts.includes(wanted) || result.texts.includes(wanted.replaceAll(" ", ""));
  });
}

function update() {
  const wanted = query(), keyOf = SORT_KEYS[byId("sort").value], onlyErrors = byId("only-errors").checked;
  matches = utterances
    .filter((utterance) => chosenResults(utterance).some((result) => result.errors || !onlyErrors))
    .filter((utterance) => (!filter || filter(utterance)) && (!wanted || holds(utterance, wanted)))
    .map((utterance) => [keyOf(utterance), utterance])
    .sort((a, b) => b[0] - a[0])
    .map((pair) => pair[1]);
  byId("count").textContent = `${matches.length.toLocaleString()} of ${utterances.length.toLocaleString()}`;
  byId("list").replaceChildren();
  showMore();
  if (byId("alignments").getBoundingClientRect().top < 0) byId("alignments").scrollIntoView();
}

function setFilter(name, test) {
  filter = test;
  Object.assign(byId("filter"), { textContent: `${name} ×`, hidden: !test });
  update();
  byId("alignments").scrollIntoView();
}

// Drawing

function showMore() {
  const list = byId("list");
  list.append(...matches.slice(list.childElementCount, list.childElementCount + PAGE).map(drawUtterance));
  byId("more").hidden = list.childElementCount === matches.length;
  highlight(list, query());
}

function drawUtterance({ id, speaker, clip, results }) {
  const heading = element("div", "heading", element("b", "id", id), element("span", "faint", speaker));
  if (clip) heading.prepend(playButton(clip));
  const rows = results.map((result, system) => {
    const counts = element("span", "faint", result ? describe(result) : "no hypothesis");
    if (results.length > 1) counts.prepend(element("span", "tag", system + 1));
    return element("div", "result", counts, drawParts(result?.parts ?? []));
  });
  return element("div", "utterance", heading, ...rows);
}

const describe = ({ errors, total }) =>
  `${errors} / ${total}` + (total ? ` · ${Math.round((100 * errors) / total)}%` : "");

function drawParts(parts) {
  const text = Object.assign(element("div", "text"), { dir: "auto" });
  for (const part of parts.slice(0, PARTS)) text.append(typeof part === "string" ? part : drawStep(part), joiner);
  if (parts.length > PARTS) {
    const more = element("button", "link", "… continue");
    more.onclick = () => {
      more.replaceWith(drawParts(parts.slice(PARTS)));
      highlight(byId("list"), query());
    };
    text.append(more);
  }
  return text;
}

function drawStep([kind, said, heard]) {
  if (kind === "C") return element("span", kind, `(${said || heard})`); // an optional word
  const token = (tag, text) => (text ? element(tag, "", text.replace(" ", "␣")) : "");
  return element("span", kind, token("del", said), token("ins", heard));
}

function highlight(root, wanted) {
  if (!window.Highlight) return;
  const found = new Highlight(), walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (wanted && walker.nextNode()) {
    const node = walker.currentNode, text = node.data.toLowerCase();
    for (let at = text.indexOf(wanted); at >= 0; at = text.indexOf(wanted, at + wanted.length)) {
      const ends = { startOffset: at, endOffset: at + wanted.length };
      found.add(new StaticRange({ startContainer: node, endContainer: node, ...ends }));
    }
  }
  CSS.highlights.set("found", found);
}

// Audio

let playing = null;

function playButton([url, start, end]) {
  const button = element("button", "play", "Play");
  button.onclick = () => {
    const wasPlaying = playing?.button === button && !playing.audio.paused;
    playing?.audio.pause();
    if (wasPlaying) return;
    const audio = new Audio(start || end ? `${url}#t=${start}${end ? `,${end}` : ""}` : url);
    playing = { button, audio };
    audio.onplay = () => (button.textContent = "Stop");
    audio.onpause = () => (button.textContent = "Play");
    audio.play().catch((error) => {
      if (error.name !== "AbortError") button.textContent = "Cannot play the audio file";
    });
  };
  return button;
}

// Controls

for (const id of ["search", "sort", "system", "only-errors"]) byId(id).oninput = update;
byId("more").onclick = showMore;
byId("filter").onclick = () => setFilter("", null);
for (const button of document.querySelectorAll("[data-speaker]")) {
  const speaker = button.dataset.speaker;
  button.onclick = () => setFilter(`Speaker ${speaker}`, (utterance) => utterance.speaker === speaker);
}
for (const button of document.querySelectorAll("[data-step]")) {
  const step = JSON.parse(button.dataset.step);
  const isStep = (part) => typeof part !== "string" && part.every((field, index) => field === step[index]);
  const name = { S: "Substituted", D: "Deleted", I: "Inserted" }[step[0]];
  button.onclick = () => setFilter(`${name}: ${button.textContent}`, (utterance) =>
    chosenResults(utterance).some((result) => result.parts.some(isStep)));
}
update();
