"""Finding the utterances whose transcripts are probably wrong."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from asrtool.data.datadir import Utterance
from asrtool.inference.aligner import Alignment
from asrtool.inference.alignment import abridged, align_utterances, unspelt_text
from asrtool.inference.engine import Engine
from asrtool.text.scripts import split_words


class Finding(NamedTuple):
    utterance: Utterance
    score: float  # the evidence against its transcript
    reason: str

    @property
    def is_clean(self) -> bool:
        return self.reason == "ok"


def audit(engine: Engine, utterances: Sequence[Utterance]) -> list[Finding]:
    """The most suspect first."""
    findings = (Finding(u, score(found), reason(found)) for u, found in align_utterances(engine, utterances))
    return sorted(findings, key=lambda finding: -finding.score)


def score(alignment: Alignment) -> float:
    """The evidence at the gaps. Confidences miss what a text leaves out, so they only break ties."""
    confidences = [word.confidence or 0 for word in alignment.transcript.words or ()]
    return sum(max(gap.evidence, 0) for gap in alignment.gaps) + 1 - fmean(confidences or [1])


def reason(alignment: Alignment) -> str:
    """One word for the kind of fault, and then the words that show it."""
    transcript = alignment.transcript
    words, unspoken, unwritten = transcript.words or (), transcript.unspoken, transcript.unwritten
    if not unspoken and not unwritten:
        return f"unspelt {abridged(text)}" if (text := unspelt_text(transcript)) else "ok"
    written, heard = (" ".join(piece.text for piece in pieces) for pieces in (unspoken, unwritten))
    if not transcript.text:
        kind = "empty"
    elif written and heard:
        kind = "other-text" if len(split_words(written)) > len(words) else "wrong-words"
    elif written:
        kind = "extra-words" if words else "no-speech"
    else:
        kind = "cut-short" if words and unwritten[-1].start >= words[-1].end else "missing-words"
    details = [f"not said: {abridged(written)}"] * bool(written) + [f"heard: {abridged(heard)}"] * bool(heard)
    return f"{kind} {'; '.join(details)}"
