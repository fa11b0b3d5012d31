// A long utterance: a strip of each system's error rate along the reference, and below it either the chosen
// passage or each match in its context.

const MOST_PASSAGES = 100;
const SHORTEST_PASSAGE = LONG / 5; // in reference tokens
const CONTEXT = joiner ? 7 : 25; // steps on each side of a match
const FIRST_MATCHES = 30; // drawn until the reader asks for all

// Equal stretches of the reference, which are the strip's columns.
class Passages {
  constructor(total) {
    this.total = total;
    this.size = Math.max(Math.ceil(total / MOST_PASSAGES), SHORTEST_PASSAGE);
    this.count = Math.max(Math.ceil(total / this.size), 1);
  }

  of(result, step) {
    return Math.min(Math.floor(positionsOf(result)[step] / this.size), this.count - 1);
  }

  firstStep(result, passage) {
    const step = stepsOf(result).findIndex((_, step) => this.of(result, step) >= passage);
    return step < 0 ? stepsOf(result).length : step;
  }

  describe(passage) {
    const last = Math.min((passage + 1) * this.size, this.total);
    return `${tokenName} ${number(Math.min(passage * this.size + 1, last))}–${number(last)}`;
  }

  // For each passage, its errors by kind.
  errors(result) {
    const counts = Array.from({ length: this.count }, () => ({ S: 0, D: 0, I: 0 }));
    for (const [step, [kind]] of stepsOf(result).entries()) {
      if (kind !== "C") counts[this.of(result, step)][kind]++;
    }
    return counts;
  }
}

// A passage's errors, stacked by kind. A column with `most` errors is full.
function drawColumn(counts, most) {
  const bars = Object.entries(counts).flatMap(([kind, count]) => {
    return count ? [element("i", { className: kind, style: `height: ${(100 * count) / most}%` })] : [];
  });
  return element("span", { className: "column" }, ...bars);
}

class LongUtterance {
  constructor(utterance, matches) {
    this.utterance = utterance;
    this.hasMatches = matches.some((found) => found.length);
    this.systems = utterance.results.flatMap((result, index) => {
      return result ? [{ index, result, matches: matches[index] }] : [];
    });
    this.passages = new Passages(Math.max(...this.systems.map(({ result }) => result.total)));
    this.previous = button("Previous", () => this.choose(this.passage - 1));
    this.next = button("Next", () => this.choose(this.passage + 1));
    this.toMatches = button("Back to the matches", () => this.jumpTo(null));
    this.caption = element("span", { className: "faint" });
    this.text = element("div");
    const whole = button("Show the whole text", () => this.showWhole());
    const buttons = [this.previous, this.next, this.toMatches, whole, this.caption];
    const rows = [...this.drawStrips(), element("div", { className: "buttons" }, ...buttons), this.text];
    const remembered = rememberedPassage(utterance);
    this.node = element("div", { className: remembered === null ? "" : "remembered" }, ...rows);
    this.show(remembered ?? (this.hasMatches ? null : 0));
  }

  drawStrips() {
    const errors = this.systems.map(({ result }) => this.passages.errors(result));
    const worst = Math.max(...errors.flat().map((counts) => sum(Object.values(counts))));
    const most = Math.min(worst, this.passages.size); // or one burst of insertions would flatten the rest
    return this.systems.map(({ index, result, matches }, row) => {
      const columns = errors[row].map((counts) => drawColumn(counts, most));
      for (const [first] of matches) columns[this.passages.of(result, first)].classList.add("matched");
      const properties = { className: "strip", style: `--columns: ${columns.length}` };
      return drawRow(index, describe(result), element("div", properties, ...columns, this.drawSlider(index)));
    });
  }

  // It lies unseen over a strip, where it takes the mouse, a finger and the arrow keys.
  drawSlider(system) {
    const ariaLabel = `Passage of ${this.utterance.id} in ${names[system]}`;
    const oninput = ({ target }) => this.choose(target.valueAsNumber);
    const onclick = oninput; // a click on the column that the slider is already at is not an input
    return element("input", { type: "range", max: this.passages.count - 1, ariaLabel, oninput, onclick });
  }

  // A passage, or with null the matches.
  show(passage) {
    const showsMatches = passage === null;
    this.passage = showsMatches ? null : Math.min(Math.max(passage, 0), this.passages.count - 1);
    const description = this.passages.describe(this.passage ?? 0);
    for (const slider of this.node.querySelectorAll("input")) {
      Object.assign(slider, { value: this.passage ?? 0, ariaValueText: description });
      for (const [column, node] of slider.parentNode.querySelectorAll(".column").entries()) {
        node.classList.toggle("chosen", column === this.passage);
      }
    }
    this.previous.hidden = this.next.hidden = showsMatches;
    this.toMatches.hidden = showsMatches || !this.hasMatches;
    this.caption.textContent = showsMatches ? "" : description;
    this.text.replaceChildren(...this.systems.map(showsMatches ? this.drawMatches : this.drawPassage, this));
  }

  showWhole() {
    const drawWhole = ({ index, result, matches }) => drawRow(index, "", drawSteps(result, matches));
    this.text.replaceChildren(...this.systems.map(drawWhole));
    this.caption.textContent = `all ${number(this.passages.total)} ${tokenName}`;
  }

  choose(passage) {
    this.show(passage);
    rememberPassage(this.utterance, this.passage);
  }

  // The button that asked for this is gone afterwards, so the strip takes the focus.
  jumpTo(passage) {
    this.choose(passage);
    this.node.querySelector("input").focus();
  }

  drawPassage({ index, result, matches }) {
    const start = this.passages.firstStep(result, this.passage);
    const end = this.passages.firstStep(result, this.passage + 1);
    return drawRow(index, "", drawSteps(result, matches, start, end));
  }

  drawMatches({ index, result, matches }) {
    const drawMatch = ([first, last]) => {
      const position = number(positionsOf(result)[first] + 1);
      const open = button(`at ${position}`, () => this.jumpTo(this.passages.of(result, first)));
      const end = Math.min(last + 1 + CONTEXT, stepsOf(result).length);
      return drawRow(index, open, drawSteps(result, [[first, last]], Math.max(first - CONTEXT, 0), end));
    };
    const list = element("div", { className: "matches" }, ...matches.slice(0, FIRST_MATCHES).map(drawMatch));
    const showAll = button(`Show all ${number(matches.length)} matches`, () => {
      showAll.replaceWith(...matches.slice(FIRST_MATCHES).map(drawMatch));
      list.children[FIRST_MATCHES].querySelector("button").focus();
    });
    if (matches.length > FIRST_MATCHES) list.append(showAll);
    return list;
  }
}
