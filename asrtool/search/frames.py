"""A search that steps through a model's frames, and a second pass that rescores its lists at the end."""

from collections.abc import Sequence

import torch

from asrtool.models.model import Model
from asrtool.search.beam import Hypothesis
from asrtool.search.fusion import Fusion
from asrtool.search.joint import join_searches, split_searches
from asrtool.search.open_vocabulary import OpenVocabulary
from asrtool.search.options import DecodeConfig
from asrtool.search.rescoring import RESCORED, Member, has_second_pass, second_pass
from asrtool.search.transducer_words import TransducerWordSearch
from asrtool.search.words import Pruning, WordSearch, WordSearchState
from asrtool.tensors import Padded
from asrtool.text.tokens import Tokenizer


def leading_head(model: Model, config: DecodeConfig) -> str:
    """The head that steps through the frames. It is empty if an attention decoder has all the weight."""
    order = ("transducer", "ctc") if config.search == "greedy" else ("ctc", "transducer")
    return next((name for name in order if name in config.head_weights(model)), "")


class FrameSearch:
    """Call `start`, then `feed` with the encoder's frames as they come, and `finish`."""

    def __init__(self, model: Model, tokenizer: Tokenizer, config: DecodeConfig, fusion: Fusion) -> None:
        self._model, self._tokenizer, self._config, self._fusion = model, tokenizer, config, fusion
        self._head, greedy = leading_head(model, config), config.search == "greedy"
        self._rescores = not greedy and has_second_pass(model, config, fusion)
        # Without a language model no two texts have the same future.
        pruning = Pruning.of(config)._replace(recombine=fusion.word_lm is not None)
        if greedy:
            config, pruning = config.model_copy(update={"beam": 1}), pruning._replace(tokens=1)
        elif self._rescores:
            config = config.model_copy(update={"nbest": max(config.nbest, RESCORED)})
        lexicon = fusion.lexicon if fusion.word_lm else OpenVocabulary(tokenizer)
        hotwords = fusion.hotwords and fusion.hotwords.to(torch.device("cpu"))
        if model.transducer and self._head == "transducer":
            self._words: WordSearch = TransducerWordSearch(
                lexicon, config, pruning, hotwords, head=model.transducer, device=model.device
            )
        else:
            self._words = WordSearch(lexicon, config, pruning, hotwords)

    def start(self, batch: int) -> WordSearchState:
        return self._words.start(batch)

    def feed(self, state: WordSearchState, encoded: Padded) -> WordSearchState:
        ctc = self._model.ctc if self._head == "ctc" else None
        return self._words.feed(state, ctc(encoded) if ctc else encoded)

    def feed_each(self, states: Sequence[WordSearchState], encoded: Padded) -> list[WordSearchState]:
        """The same for utterances that each have their own state, as live streams have."""
        return list(split_searches(self.feed(join_searches(states), encoded), states))

    def so_far(self, state: WordSearchState) -> tuple[int, ...]:
        """The first utterance's best tokens. Their last word may be unfinished."""
        return self._words.so_far(state)

    def finish(self, state: WordSearchState, members: Sequence[Member]) -> list[list[Hypothesis]]:
        """Each utterance's n-best list. `members` have all the frames that were fed."""
        lists = []
        for row, found in enumerate(self._words.finish(state)):
            scores = [each.score for each in found]
            if self._rescores:
                scores = second_pass(
                    members, row, found, self._head, self._tokenizer, self._config, self._fusion
                )
            ranked = sorted(map(Hypothesis, (each.tokens for each in found), scores), key=lambda h: -h.score)
            lists.append(ranked[: self._config.nbest])
        if lm := self._fusion.word_lm:
            lm.check_language(self._tokenizer.decode(ranked[0].tokens) for ranked in lists if ranked)
        return lists

    def search(self, members: Sequence[Member]) -> list[list[Hypothesis]]:
        """All frames at once."""
        encoded = members[0][1]
        return self.finish(self.feed(self.start(len(encoded.lengths)), encoded), members)
