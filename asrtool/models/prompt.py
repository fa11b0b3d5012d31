"""Decoders that are told their language and task by the first tokens, as Whisper is."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from asrtool.models.decoder import Decoder, PromptConfig
from asrtool.tensors import Padded


@dataclass(frozen=True)
class PromptedDecoder:
    """A scorer that starts after the prompt, and never gives the tokens that are not text."""

    decoder: Decoder
    prompt: PromptConfig
    language: str | None  # None takes each utterance's likeliest

    def start(self, encoded: Padded, beam: int) -> Any:
        state = self.decoder.start(encoded, beam)
        like = self.decoder.start_tokens(encoded, beam)
        itself = torch.arange(beam, device=like.device).expand_as(like)
        if self.prompt.languages and not self.language:
            languages = like.new_tensor(list(self.prompt.languages.values()))
            state = self.decoder.advance(state, itself, languages[state.log_probs[..., languages].argmax(2)])
        for token in self.prompt.tokens(self.language):
            state = self.decoder.advance(state, itself, torch.full_like(like, token))
        return self._suppress(state, self.prompt.never + self.prompt.never_first)

    def score(self, state: Any, shortlist: Tensor | None) -> Tensor:
        return self.decoder.score(state, shortlist)

    def advance(self, state: Any, parent: Tensor, token: Tensor) -> Any:
        return self._suppress(self.decoder.advance(state, parent, token), self.prompt.never)

    def _suppress(self, state: Any, tokens: tuple[int, ...]) -> Any:
        state.log_probs[..., list(tokens)] = -math.inf
        if self.prompt.never_from:
            state.log_probs[..., self.prompt.never_from :] = -math.inf
        return state._replace(log_probs=state.log_probs.log_softmax(-1))
