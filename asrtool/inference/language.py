"""One language for a recording, which a piece leaves only on strong evidence."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from asrtool.inference.segmenting import Cut
from asrtool.models.model import Model
from asrtool.search.prompted import Expected, choose_languages, prompt_of, prompted_decoder
from asrtool.tensors import pad

MOST_VOTES, PIECES_A_VOTE = 3, 5  # each vote on a recording's language costs a pass of the encoder
# By what odds a piece must prefer another language. A word or two can sound surely like any.
SENTENCE_SECONDS, SENTENCE_ODDS, WORD_ODDS = 3.0, 1e2, 1e5


@torch.inference_mode()
def with_one_language(model: Model, cuts: list[Cut]) -> list[Cut]:
    """One recording's cuts with its language, on which the longest ones vote by their lengths."""
    decoder = prompted_decoder(model)
    if not (decoder and prompt_of(model).languages and len(cuts) > 1):
        return cuts
    waiting, votes = sorted(cuts, key=lambda cut: cut.frames), Counter[str | None]()
    for _ in range(min(1 + len(cuts) // PIECES_A_VOTE, MOST_VOTES)):
        # Short pieces are heard together. Long ones are not, since the model takes a mixture for English.
        voters: list[Cut] = []
        while waiting and sum(cut.seconds for cut in voters) < SENTENCE_SECONDS:
            voters.append(waiting.pop())
        if voters:
            features = torch.cat([cut.features() for cut in voters])[: model.max_frames]
            encoded = model.encode(pad([features]).to(model.device))
            votes[choose_languages(prompt_of(model), decoder.start(encoded, 1))[0]] += len(features)
    ((language, _),) = votes.most_common(1)
    return [replace(cut, language=language) for cut in cuts]


def expected_languages(cuts: Sequence[Cut]) -> list[Expected | None]:
    odds = (SENTENCE_ODDS if cut.seconds >= SENTENCE_SECONDS else WORD_ODDS for cut in cuts)
    return [
        Expected(cut.language, own) if cut.language else None for cut, own in zip(cuts, odds, strict=True)
    ]
