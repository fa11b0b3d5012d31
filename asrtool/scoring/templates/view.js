// The view lives in the address alone, as in #speaker=ann&search=yes. So every view has a link, and Back works.
//
//   search, show, sort     the three controls
//   speaker, utterance     only that speaker's utterances, or only that one
//   said, heard            only this error: a deletion has no `heard`, and an insertion no `said`
//   open, passage          the long utterance that was last moved through, and the passage chosen in it

const currentView = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function linkTo(view) {
  return `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;
}

// The view after a change of what is listed. Long utterances then show their matches again.
const changed = (changes) => ({ ...currentView(), open: "", passage: "", ...changes });

function rememberPassage(utterance, passage) {
  const place = passage === null ? {} : { open: utterance.id, passage: passage + 1 };
  history.replaceState(history.state, "", linkTo(changed(place)));
}

function rememberedPassage(utterance) {
  const { open, passage } = currentView();
  return open === utterance.id && /^[1-9]\d*$/.test(passage) ? passage - 1 : null;
}
