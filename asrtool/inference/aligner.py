"""Forced alignment of a text as people write it, which may have more or less than is said.

The text is matched with what a greedy search hears. That shows which words belong to which piece, and where
the two may differ. At each such gap the model then scores both readings, and the text's stands unless the
other is far likelier.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, groupby, islice
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asrtool.inference.engine import Encoded, Engine
from asrtool.inference.segmenting import Cut
from asrtool.inference.transcript import Piece, Transcript, Word, spread
from asrtool.inference.word_times import (
    TokenAligner,
    audible_frames,
    even_spans,
    head_frames,
    time_words,
    token_aligner,
)
from asrtool.search.alignment import BestPath, TokenSpan
from asrtool.search.ctc import greedy_ctc
from asrtool.search.transducer import greedy_transducer
from asrtool.tensors import Padded
from asrtool.text.matching import Passage, match_text
from asrtool.text.normalize import fold_case, nfc
from asrtool.text.scripts import join_words, split_words
from asrtool.text.spelling import Speller

# The text's reading of a gap may be less likely than the heard one by so much, in nats. For each token it
# is also let off a share of what a blind guess would cost, since a model mishears much that is said.
MARGIN, SHARE_OF_GUESS = 15.0, 0.5
DECODER_SHARE_OF_GUESS = 0.25  # a decoder knows the language, so it pays less for text that is not said
SLOWEST, FASTEST = 1, 30  # characters a second in which a text can be said
TOKEN_SECONDS = 0.3  # a token may be said for so much longer than its frames last
EVIDENCE_A_LETTER = 2.0  # against a reading that is too long for its time
IN_MEMORY_BYTES = 16 << 20  # of frames that wait for the text to be matched; the rest wait on disk


class Gap(NamedTuple):
    """A place where the text and what was heard differ."""

    written: str
    heard: str
    evidence: float  # against the text, in nats


class Alignment(NamedTuple):
    transcript: Transcript
    gaps: list[Gap]  # those at which the text stands too


class _Verdict(NamedTuple):
    passage: Passage
    spoken: bool  # as it is written
    evidence: float
    words: Sequence[Word] = ()  # the written ones if so, or else the heard ones


class Aligner:
    def __init__(self, engine: Engine) -> None:
        self.engine, system = engine, engine.system
        self.system, self.model, self.speller = system, system.model, Speller(system.tokenizer)
        self.spell = cache(self.speller.spell)
        share = SHARE_OF_GUESS if self.model.ctc or self.model.transducer else DECODER_SHARE_OF_GUESS
        self.allowance = share * math.log(system.tokenizer.vocabulary.size)

    @torch.inference_mode()
    def align(self, pieces: Iterable[tuple[Cut, Padded]], text: str, seconds: float) -> Alignment:
        words, cuts, heard = split_words(nfc(text)), [], []
        verdicts: list[list[_Verdict]] = []
        with SpooledTemporaryFile(IN_MEMORY_BYTES) as waiting:
            for cut, encoded in pieces:
                frames = head_frames(self.model, encoded)
                said, language = self._hear(cut, encoded, frames)
                cuts.append(replace(cut, language=language))
                heard.append(split_words(said))
                np.save(waiting, frames.float().cpu().numpy())
            if not cuts:
                return _summarize([[_unscored(Passage(words, [], False, 1))] * bool(words)], text, seconds)
            waiting.seek(0)
            matched = match_text(words, heard, [cut.seconds for cut in cuts])
            for cut, passages in zip(cuts, matched, strict=True):
                frames = torch.from_numpy(np.load(waiting)).to(frames)
                verdicts.append(self._align_piece(passages, frames, cut, text.isupper()))
        return _summarize(verdicts, text, seconds)

    def _hear(self, cut: Cut, encoded: Padded, frames: Tensor) -> tuple[str, str | None]:
        """The text, and its language if the model detects one."""
        if self.model.ctc:
            (best,) = greedy_ctc(Padded(frames[None], encoded.lengths.cpu()), self.model.vocabulary.blank)
        elif self.model.transducer:
            (best,) = greedy_transducer(encoded, self.model.transducer, encoded.lengths)
        else:  # a decoder needs the engine's checks for loops and for speech that it passes over
            (found,) = self.engine.search(Encoded([cut], [encoded]))
            return found.text, found.language or cut.language
        return self.system.tokenizer.decode(best.tokens), None

    def _align_piece(
        self, passages: list[Passage], frames: Tensor, cut: Cut, capitals: bool
    ) -> list[_Verdict]:
        """Speech that is unwritten is aligned as it was heard, so that it draws no written word to itself."""
        # To a model that knows both cases, a text all in capitals would look like abbreviations.
        written = [[self.spell(fold_case(w) if capitals else w).text for w in p.written] for p in passages]
        align = token_aligner(self.system, frames, cut.seconds, cut.language)
        verdicts, path = self._judge(passages, written, align, cut.seconds)
        shown = [v.passage.written if v.spoken else v.passage.heard for v in verdicts]
        spellings = [
            w
            for v, own in zip(verdicts, written, strict=True)
            for w in (own if v.spoken else v.passage.heard)
        ]
        audible = audible_frames(self.system, frames, cut.seconds)
        timed = iter(self._time(list(chain(*shown)), spellings, path, audible, cut.seconds))
        verdicts = [
            v._replace(words=list(islice(timed, len(own)))) for v, own in zip(verdicts, shown, strict=True)
        ]
        whole = cut.seconds if len(verdicts) == 1 else 0
        return [_placed(self._estimate_if_unspelt(verdict, whole), cut) for verdict in verdicts]

    def _judge(
        self, passages: list[Passage], written: list[list[str]], align: TokenAligner, seconds: float
    ) -> tuple[list[_Verdict], BestPath | None]:
        """Try the `written` spellings in each gap in turn. The path is that of the readings which stand."""
        reading = [spelt if p.agree else p.heard for p, spelt in zip(passages, written, strict=True)]
        path, verdicts = align(self._encode(chain(*reading))), []
        for index, (passage, spelt) in enumerate(zip(passages, written, strict=True)):
            verdict = _Verdict(passage, True, 0) if passage.agree else _unscored(passage)
            letters = sum(map(len, spelt))
            if not passage.agree and letters <= FASTEST * seconds and self._can_spell(passage.written):
                other = [*reading[:index], spelt, *reading[index + 1 :]]
                rival = align(self._encode(chain(*other)))
                first, stop = (len(self._encode(chain(*other[:n]))) for n in (index, index + 1))
                # A transducer can write a whole sentence in one frame, from its knowledge of the language.
                if rival and letters <= FASTEST * self._seconds(rival.spans[first:stop]):
                    evidence = (path.score - rival.score if path else 0) - self.allowance * (stop - first)
                    verdict = _Verdict(passage, evidence < MARGIN * passage.share, evidence)
                    if verdict.spoken:
                        reading, path = other, rival
            verdicts.append(verdict)
        return verdicts, path

    def _time(
        self, words: list[str], spellings: list[str], path: BestPath | None, frames: int, seconds: float
    ) -> Sequence[Word]:
        if not (tokens := self._encode(spellings)):  # punctuation alone
            return [Word(word, 0, 0, 0) for word in words]
        firsts = [min(len(self._encode(spellings[:n])), len(tokens)) for n in range(len(spellings))]
        spans = path.spans if path else even_spans(len(tokens), frames)
        return time_words(self.system, words, firsts, tokens, spans, seconds)

    def _estimate_if_unspelt(self, verdict: _Verdict, seconds: float) -> _Verdict:
        """A model cannot refute words that it cannot spell. They share the time of the speech in their place.

        Where nothing was heard, they have the first `seconds` of the piece.
        """
        written, heard = verdict.passage.written, verdict.words
        if verdict.spoken or self._can_spell(written):
            return verdict
        start, end = (heard[0].start, heard[-1].end) if heard else (0, seconds)
        if not SLOWEST * (end - start) <= sum(map(len, written)) <= FASTEST * (end - start):
            return verdict
        return verdict._replace(spoken=True, words=spread([Word(word, 0, 0) for word in written], start, end))

    def _can_spell(self, words: Sequence[str]) -> bool:
        """Most of their letters, at least."""
        return 2 * sum(len(unit) for word in words for unit in self.spell(word).lost) <= sum(map(len, words))

    def _seconds(self, spans: Sequence[TokenSpan]) -> float:
        return (
            TOKEN_SECONDS
            + (spans[-1].stop - spans[0].start if spans else 0) * self.system.encoder_frame_seconds
        )

    def _encode(self, spellings: Iterable[str]) -> list[int]:
        join = " ".join if self.speller.by_words else join_words
        return self.system.tokenizer.encode(join(filter(None, spellings)).replace(" ", self.speller.space))


def _unscored(passage: Passage) -> _Verdict:
    return _Verdict(passage, False, EVIDENCE_A_LETTER * sum(map(len, [*passage.written, *passage.heard])))


def _placed(verdict: _Verdict, cut: Cut) -> _Verdict:
    """With its words at their times in the recording."""
    return verdict._replace(
        words=cut.place(Transcript("", (), 0, False, (), tuple(verdict.words))).words or ()
    )


def _summarize(verdicts: Sequence[Sequence[_Verdict]], text: str, seconds: float) -> Alignment:
    """`verdicts` has a list for each piece. A gap that runs over several pieces is reported once."""
    spoken = [[word for verdict in own if verdict.spoken for word in verdict.words] for own in verdicts]
    unspoken, unwritten, time = [], [], 0.0
    for is_spoken, group in groupby(chain(*verdicts), key=lambda verdict: verdict.spoken):
        run = list(group)
        words = [word for verdict in run for word in verdict.words]
        if not is_spoken and (written := [word for verdict in run for word in verdict.passage.written]):
            unspoken.append(Piece(join_words(written), time, time))
        if not is_spoken and words:
            unwritten.append(_piece_of(words))
        time = words[-1].end if words else time
    pieces = tuple(_piece_of(words) for words in spoken if words)
    transcript = Transcript(" ".join(text.split()), (), seconds, False, pieces, tuple(chain(*spoken)))
    gaps = [
        Gap(join_words(passage.written), join_words(passage.heard), evidence)
        for passage, _, evidence, _ in chain(*verdicts)
        if not passage.agree
    ]
    return Alignment(replace(transcript, unspoken=tuple(unspoken), unwritten=tuple(unwritten)), gaps)


def _piece_of(words: Sequence[Word]) -> Piece:
    return Piece(join_words(word.text for word in words), words[0].start, words[-1].end, words[0].channel)
