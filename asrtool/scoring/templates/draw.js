// Drawing an utterance. Transcripts only ever become text nodes, never markup.

const LONG = joiner ? 250 : 1000; // tokens; a longer utterance is shown a passage at a time

const number = (count) => count.toLocaleString("en");
const plural = (count, one, many) => `${number(count)} ${count === 1 ? one : many}`;
const visible = (token) => token.replace(" ", "␣");

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const button = (label, onclick) => element("button", { onclick }, label);

function drawUtterance({ utterance, matches }) {
  const { id, speaker, clip, results } = utterance;
  const heading = element(
    "div",
    { className: "heading" },
    clip ? playButton(clip) : "",
    element("a", { className: "id", href: linkTo({ utterance: id }) }, id),
    element("span", { className: "faint" }, speaker),
  );
  const isLong = resultsOf(utterance).some((result) => stepsOf(result).length > LONG);
  const rows = isLong
    ? [new LongUtterance(utterance, matches).node]
    : results.map((result, system) => {
        return drawRow(system, describe(result), result ? drawSteps(result, matches[system]) : "");
      });
  return element("article", { className: "utterance", tabIndex: -1 }, heading, ...rows);
}

function drawRow(system, label, content) {
  const tag = names.length > 1 ? element("span", { className: "tag", title: names[system] }, system + 1) : "";
  return element("div", { className: "row" }, element("span", { className: "label" }, tag, label), content);
}

function describe(result) {
  if (!result) return "no hypothesis";
  const { errors, total } = result;
  return `${number(errors)} / ${number(total)}` + (total ? ` · ${Math.round((100 * errors) / total)}%` : "");
}

// The steps from `start` up to `end`, with each match in a <mark>.
function drawSteps(result, matches, start = 0, end = stepsOf(result).length) {
  const text = element("div", { className: "text", dir: "auto" });
  let drawn = start;
  const drawUpTo = (stop, parent) => {
    for (; drawn < stop; drawn++) parent.append(drawStep(stepsOf(result)[drawn]), drawn + 1 < stop ? joiner : "");
    return parent;
  };
  for (const [first, last] of matches) {
    if (last < start || first >= end) continue;
    drawUpTo(first, text);
    text.append(joiner, drawUpTo(Math.min(last + 1, end), element("mark")), joiner);
  }
  drawUpTo(end, text).normalize();
  return text;
}

function drawStep([kind, said, heard]) {
  if (kind === "C" && said === heard) return said;
  if (kind === "C") return element("span", { className: kind }, `(${said || heard})`); // an optional word
  const token = (tag, text) => text && element(tag, {}, visible(text));
  return element("span", { className: kind }, token("del", said), token("ins", heard));
}
