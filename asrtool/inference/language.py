"""One language for a recording, which a piece leaves only on strong evidence."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from asrtool.inference.segmenting import Cut
from asrtool.models.model import Model
from asrtool.search.prompted import Expected, choose_languages, prompt_of, prompted_decoder
from asrtool.tensors import pad

LEAST_EXCERPTS = 3  # in the window from which the language is told, if the recording has so many pieces
# By what odds a piece must prefer another language. A word or two can sound surely like any.
SENTENCE_SECONDS, SENTENCE_ODDS, WORD_ODDS = 3.0, 1e2, 1e5


@torch.inference_mode()
def with_one_language(model: Model, cuts: list[Cut]) -> list[Cut]:
    """One recording's cuts with its language, which is told from one window of the longest ones."""
    decoder = prompted_decoder(model)
    if not (decoder and model.max_frames and prompt_of(model).languages and len(cuts) > 1):
        return cuts
    excerpts, room = [], model.max_frames
    for cut in sorted(cuts, key=lambda cut: -cut.frames):
        if room:
            excerpts.append(cut.features()[: min(room, model.max_frames // min(len(cuts), LEAST_EXCERPTS))])
            room -= len(excerpts[-1])
    encoded = model.encode(pad([torch.cat(excerpts)]).to(model.device))
    (language,) = choose_languages(prompt_of(model), decoder.start(encoded, 1))
    return [replace(cut, language=language) for cut in cuts]


def expected_languages(cuts: Sequence[Cut]) -> list[Expected | None]:
    odds = (SENTENCE_ODDS if cut.seconds >= SENTENCE_SECONDS else WORD_ODDS for cut in cuts)
    return [
        Expected(cut.language, own) if cut.language else None for cut, own in zip(cuts, odds, strict=True)
    ]
