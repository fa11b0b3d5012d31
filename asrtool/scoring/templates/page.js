// The list, its controls and the keyboard.

const PAGE = 50; // utterances added at a time

let listed = [];

function render() {
  const view = currentView();
  if (!Object.hasOwn(subsets, view.show)) delete view.show; // as in a link to an earlier report
  if (!Object.hasOwn(SORT_KEYS, view.sort)) delete view.sort;
  stopAudio();
  listed = select(view);
  for (const name of ["search", "show", "sort"]) {
    if (byId(name).value !== (view[name] ?? "")) byId(name).value = view[name] ?? "";
  }
  byId("sort").options[0].text = subsets[view.show ?? "errors"].order;
  byId("count").textContent = describeList();
  byId("filters").replaceChildren(...drawFilters(view));
  byId("empty").hidden = listed.length > 0;
  byId("search-hint").hidden = !view.search;
  byId("list").classList.toggle("one-error", Boolean(view.said || view.heard));
  byId("list").replaceChildren();
  showMore();
}

function showMore() {
  const list = byId("list");
  const added = listed.slice(list.childElementCount, list.childElementCount + PAGE).map(drawUtterance);
  list.append(...added);
  byId("more").hidden = list.childElementCount === listed.length;
  return added;
}

function describeList() {
  const all = plural(utterances.length, "utterance", "utterances");
  const matches = sum(listed.map((entry) => entry.matches.flat().length));
  const part = listed.length < utterances.length ? `${number(listed.length)} of ` : "";
  return part + all + (matches ? `, ${plural(matches, "match", "matches")}` : "");
}

function describeError(said = "", heard = "") {
  if (said && heard) return `${visible(said)} → ${visible(heard)}`;
  return said ? `Deleted: ${visible(said)}` : `Inserted: ${visible(heard)}`;
}

// A link that removes each filter that has no control of its own, and one that removes them all.
function drawFilters(view) {
  const { speaker, utterance, said, heard } = view;
  const drawFilter = (label, removal) => {
    const href = linkTo(changed(removal));
    return element("a", { className: "filter", title: "Remove this filter", href }, `${label} ×`);
  };
  const links = [
    speaker && drawFilter(`Speaker ${speaker}`, { speaker: "" }),
    utterance && drawFilter(utterance, { utterance: "" }),
    (said || heard) && drawFilter(describeError(said, heard), { said: "", heard: "" }),
  ].filter(Boolean);
  if (links.length || view.search || view.show) {
    links.push(element("a", { id: "clear", href: linkTo({ sort: view.sort }) }, "Clear all"));
  }
  return links;
}

// The letters of one search share an entry in the history, so that Back undoes them together.
function go(link, { typing = false } = {}) {
  if (typing && history.state?.typing) history.replaceState({ typing }, "", link);
  else history.pushState({ typing }, "", link);
  render();
  if (byId("alignments").getBoundingClientRect().top < 0) byId("alignments").scrollIntoView();
}

function focusList() {
  byId("count").focus({ preventScroll: true });
  byId("alignments").scrollIntoView();
}

byId("search").oninput = ({ target }) => go(linkTo(changed({ search: target.value })), { typing: true });
byId("search").onkeydown = ({ key, isComposing }) => {
  if (key === "Enter" && !isComposing) focusList();
};
byId("show").onchange = ({ target }) => go(linkTo(changed({ show: target.value })));
byId("sort").onchange = ({ target }) => go(linkTo(changed({ sort: target.value })));
byId("more").onclick = () => showMore()[0].focus();
addEventListener("popstate", render);

addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.href);
  focusList();
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  byId("search").focus();
  byId("search").select();
});

// A table of links is one stop for Tab, and the arrow keys move within it.
for (const table of document.querySelectorAll("aside table")) {
  const links = [...table.querySelectorAll("a")];
  const makeStop = (stop) => links.forEach((link) => (link.tabIndex = link === stop ? 0 : -1));
  makeStop(links[0]);
  table.addEventListener("focusin", ({ target }) => makeStop(target));
  table.onkeydown = (event) => {
    const at = links.indexOf(event.target);
    const link = links[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: links.length - 1 }[event.key]];
    if (!link) return;
    event.preventDefault();
    link.focus();
  };
}

// On a narrow screen the tables lie above the list, and would push it out of sight.
const isNarrow = getComputedStyle(document.querySelector("aside")).position !== "sticky";
for (const panel of document.querySelectorAll("aside details")) panel.open = !isNarrow;

render();
if (location.hash) focusList();
document.querySelector(".remembered")?.scrollIntoView();
