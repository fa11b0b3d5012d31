"""What the engine does when a piece's text loops, is invented, scores poorly or passes over speech."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from asrtool.inference.coverage import split_at_missed_speech
from asrtool.inference.hallucinations import POOR_SCORE, is_invented, without_loops
from asrtool.inference.segmenting import SURE_SPEECH, Cut
from asrtool.inference.transcript import Transcript
from asrtool.inference.word_times import time_tokens
from asrtool.search.beam import Hypothesis
from asrtool.search.prompted import plainer_options

if TYPE_CHECKING:
    from asrtool.inference.engine import Encoded, Engine

LEAST_RETRY_SECONDS = 3.0  # a piece that loops is cut up and tried again, if it is as long as this
MOST_SPLITS = 2  # of a piece, and then of its parts
LEAST_GAIN_BYTES = 8  # of text, by which the parts of a piece show that speech had been passed over


def settle(engine: "Engine", found: list[Hypothesis], one: "Encoded", splits: int) -> Transcript:
    """One cut's transcript. Where the search went wrong, it is tried in another way, or on parts."""
    (cut,), (kept, loops) = one.cuts, _without_loops(engine, found, one)
    if not found:
        return engine.transcript(kept, one)
    if loops and splits == MOST_SPLITS and cut.seconds >= LEAST_RETRY_SECONDS:
        # A loop takes the place of all that is said after it, which shorter pieces can bring back.
        halving = replace(engine.segmenter, whole=cut.frames // 2, piece=cut.frames // 2)
        return _in_parts(engine, cut, halving.cut([cut.as_source()]), kept[0], splits)
    if _is_invented(engine, found[0], loops, one):
        return Transcript("", (("", 0.0),), cut.seconds, False, nonspeech_seconds=cut.seconds)
    if loops or _mean_score(engine, found[0]) < POOR_SCORE:
        kept = _fall_back(engine, kept, loops, one)
    whole = engine.transcript(kept, one)
    if splits and kept[0].segments and cut.speech >= SURE_SPEECH and not engine.options.min_length_ratio:
        timing = partial(
            time_tokens, engine.system, one.outputs[0], kept[0], cut.seconds, engine.options.task
        )
        parts = split_at_missed_speech(cut, kept[0].segments, timing, engine.system.encoder_frame_seconds)
        joined = _in_parts(engine, cut, parts, kept[0], splits)
        if len(joined.text.encode()) >= len(whole.text.encode()) + LEAST_GAIN_BYTES:
            return joined
    return whole


def _without_loops(
    engine: "Engine", found: list[Hypothesis], one: "Encoded"
) -> tuple[list[Hypothesis], bool]:
    """And whether the best one looped."""
    if engine.options.min_length_ratio:  # such a length may fit nothing but a loop
        return found, False
    kept = [without_loops(each, engine.system.tokenizer, one.cuts[0].seconds) for each in found]
    return kept, kept[:1] != found[:1]


def _fall_back(engine: "Engine", kept: list[Hypothesis], loops: bool, one: "Encoded") -> list[Hypothesis]:
    """A plainer search's result, if that is better. Nothing is drawn at random, so runs agree."""
    if not (options := plainer_options(engine.system.model, engine.options)):
        return kept
    other, other_loops = _without_loops(engine, engine.hypotheses(one, options)[0], one)
    if other and not other_loops and (loops or _mean_score(engine, other[0]) > _mean_score(engine, kept[0])):
        return other
    return kept


def _in_parts(engine: "Engine", cut: Cut, parts: list[Cut], best: Hypothesis, splits: int) -> Transcript:
    """`parts` are cuts of `cut.as_source()`. They expect the language of the whole."""
    cuts = [replace(part, language=best.language) for part in parts if engine.gives_frames(part)]
    heard = engine.search(engine.encode(cuts), splits - 1) if cuts else []
    return engine.join_parts(dict(zip(cuts, heard, strict=True)), cut.seconds)


def _mean_score(engine: "Engine", best: Hypothesis) -> float:
    is_mean = engine.options.per_token and engine.options.search == "beam"
    return best.score if is_mean else best.score / max(len(best.tokens), 1)


def _is_invented(engine: "Engine", best: Hypothesis, loops: bool, one: "Encoded") -> bool:
    speech, mean_score = one.cuts[0].speech, _mean_score(engine, best)
    if loops:  # its score is no evidence, since a model is sure of each round after the first
        return speech < SURE_SPEECH
    return engine.options.vad and is_invented(engine.system.model, one.outputs[0], speech, mean_score)
