"""The one model class. Each family of models is a config of it."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import torch
from pydantic import PositiveFloat, model_validator
from torch import Tensor, nn

from asrtool.config import Config, PluginConfig
from asrtool.errors import UserError
from asrtool.features.normalize import Normalization, Normalizer
from asrtool.models.conformer import ConformerConfig, EBranchformerConfig
from asrtool.models.ctc import CtcConfig, CtcHead, PhoneHead, SpellingHead, frames_needed
from asrtool.models.decoder import Decoder, PluginDecoderConfig
from asrtool.models.encoder import Encoder
from asrtool.models.granite import GraniteConfig
from asrtool.models.jasper import JasperConfig
from asrtool.models.layers import build_part
from asrtool.models.rnn_decoder import RnnDecoderConfig
from asrtool.models.rnn_encoder import RnnEncoderConfig
from asrtool.models.subsamplers import ConvConfig, SubsamplerConfig
from asrtool.models.transducer import TransducerConfig, TransducerHead
from asrtool.models.transformer import TransformerDecoderConfig, TransformerEncoderConfig
from asrtool.models.wav2vec2 import Wav2Vec2Config, WaveformSubsamplerConfig
from asrtool.tensors import Padded
from asrtool.text.tokens import Vocabulary

EncoderConfig = (
    ConformerConfig
    | TransformerEncoderConfig
    | EBranchformerConfig
    | RnnEncoderConfig
    | JasperConfig
    | GraniteConfig
    | Wav2Vec2Config
)


class ModelConfig(Config):
    normalize: Normalization = "global"
    subsampler: SubsamplerConfig | WaveformSubsamplerConfig | PluginConfig = ConvConfig()
    encoder: EncoderConfig | PluginConfig = ConformerConfig()
    ctc: CtcConfig | None = None
    decoder: TransformerDecoderConfig | RnnDecoderConfig | PluginDecoderConfig | None = None
    transducer: TransducerConfig | None = None
    norm_eps: PositiveFloat = 1e-5  # of every layer norm

    @model_validator(mode="after")
    def _has_heads(self) -> Self:
        if not (self.ctc or self.decoder or self.transducer):
            raise ValueError("a model needs a head: ctc, decoder or transducer, as in `ctc: {}`")
        if self.ctc and self.ctc.weight == 1 and (self.decoder or self.transducer):
            raise ValueError("at ctc.weight 1 the other head would never be trained; set it to null")
        return self


class Model(nn.Module):
    subsampler: Encoder
    encoder: Encoder
    decoder: Decoder | None
    skips_padding = False  # whether it is faster on utterances of their own lengths, as in int8

    def __init__(self, config: ModelConfig, bins: int, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        subsampler = build_part(config.subsampler, Encoder, bins)
        encoder = build_part(config.encoder, Encoder, subsampler.dim)
        self.normalizer = Normalizer(config.normalize, bins, causal=encoder.chunks is not None)
        self.subsampler, self.encoder = subsampler, encoder
        if self.window and self.max_frames and self.window > self.max_frames:
            raise UserError(
                f"model.subsampler pads to {self.window} frames, but model.encoder takes at most "
                f"{self.max_frames}; lower the window"
            )
        dim = self.encoder.dim
        self.ctc = CtcHead(dim, vocabulary) if config.ctc else None
        self.speller = SpellingHead(dim) if config.ctc and config.ctc.spelling else None
        self.decoder = build_part(config.decoder, Decoder, dim, vocabulary) if config.decoder else None
        self.transducer = TransducerHead(config.transducer, dim, vocabulary) if config.transducer else None
        self.phones: PhoneHead | None = None  # training may add it, for as long as it lasts
        for module in self.modules():
            if isinstance(module, nn.LayerNorm):
                module.eps = config.norm_eps

    @property
    def device(self) -> torch.device:
        return self.normalizer.mean.device

    @property
    def stride(self) -> int:
        """Feature frames to an encoder frame."""
        return self.subsampler.stride * self.encoder.stride

    @property
    def max_frames(self) -> int | None:
        """The most feature frames that the model takes at once."""
        limits = (self.subsampler.max_frames, (self.encoder.max_frames or 0) * self.subsampler.stride)
        return min(filter(None, limits), default=None)

    @property
    def window(self) -> int | None:
        """Every utterance is padded to this many feature frames, and costs as much."""
        return self.subsampler.window or (self.encoder.window or 0) * self.subsampler.stride or None

    def has_positions_for(self, frames: int, tokens: int) -> bool:
        positions = self.decoder.max_positions if self.decoder else None
        return frames <= (self.max_frames or frames) and tokens < (positions or math.inf)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.encoder.output_lengths(self.subsampler.output_lengths(lengths))

    def frames_needed(self, tokens: Sequence[int]) -> int:
        """The fewest encoder frames with which these tokens can be learnt."""
        return max(1, frames_needed(tokens) if self.ctc else 0)

    def head_weights(self, ctc_weight: float) -> dict[str, float]:
        """The share of each head that counts. CTC alone has it all; other heads split what it leaves."""
        others = [name for name in ("decoder", "transducer") if getattr(self, name)]
        ctc = 0 if self.ctc is None else ctc_weight if others else 1
        weights = {"ctc": ctc} | {name: (1 - ctc) / len(others) for name in others}
        return {name: weight for name, weight in weights.items() if weight}

    def encode(self, features: Padded, augment: Callable[[Padded], Padded] | None = None) -> Padded:
        """[B, T, F] -> [B, T', D]. Each utterance must be long enough to give a frame."""
        return self.encoder(self.subsample(features, augment))

    def subsample(self, features: Padded, augment: Callable[[Padded], Padded] | None = None) -> Padded:
        """The encoder's input."""
        limit = self.max_frames
        if limit and features.values.size(1) > limit and features.lengths.max() > limit:
            raise UserError(f"this model takes at most {limit} frames at once; cut the audio")
        features = self.normalizer(features)
        if augment and not self.subsampler.reads_samples:
            features = augment(features)
        frames = self.subsampler(Padded(features.values.to(next(self.parameters()).dtype), features.lengths))
        return augment(frames) if augment and self.subsampler.reads_samples else frames

    def no_speech(self, encoded: Padded) -> Tensor | None:
        """[B]: the probability that nobody speaks, if the decoder has a token to say so."""
        if not (self.decoder and self.decoder.prompt and self.decoder.prompt.no_speech is not None):
            return None
        return self.decoder.start(encoded, 1).log_probs[:, 0, self.decoder.prompt.no_speech].exp()

    def losses(self, encoded: Padded, targets: Padded) -> dict[str, Tensor]:
        """Each head's loss and their weighted `loss`, summed over the batch so that batches add up."""
        weights = self.head_weights(self.config.ctc.weight if self.config.ctc else 0)
        if self.config.ctc and self.speller:
            weights["speller"] = self.config.ctc.spelling
        sums = {name: getattr(self, name).loss(encoded, targets).sum() for name in weights}
        return {"loss": sum(weights[name] * sums[name] for name in weights), **sums}

    def forward(
        self, features: Padded, targets: Padded, augment: Callable[[Padded], Padded] | None = None
    ) -> dict[str, Tensor]:
        if not (self.phones and (block := self.encoder.middle_block)):
            return self.losses(self.encode(features, augment), targets)
        middle: list[Tensor] = []
        with block.register_forward_hook(lambda _block, _inputs, output: middle.append(output)):
            encoded = self.encode(features, augment)
        sums = self.losses(encoded, targets)
        phones = self.phones.loss(Padded(middle[0], encoded.lengths), targets).sum()
        return sums | {"loss": sums["loss"] + self.phones.weight * phones, "phones": phones}
