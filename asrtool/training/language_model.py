"""A neural language model's training: the task of predicting text."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from asrtool.config import write_versioned
from asrtool.data.batches import shuffled_batches, sorted_batches
from asrtool.errors import UserError
from asrtool.files import write_text
from asrtool.lm import neural
from asrtool.lm.neural import NeuralLm, NeuralLmConfig
from asrtool.outputs import OutputFolder
from asrtool.runtime.weights import save_weights
from asrtool.tensors import Padded, pad, round_up
from asrtool.text.tokens import Tokenizer
from asrtool.training.checkpoints import Fingerprints, Progress, Record
from asrtool.training.config import TrainConfig
from asrtool.training.dataset import TOKEN_STEP
from asrtool.training.fit import fit
from asrtool.training.ranks import ALONE, Ranks
from asrtool.training.task import Indices, Task
from asrtool.training.updates import autocast, mean_losses

log = logging.getLogger(__name__)

SPEECH_KEYS = (
    "batch_seconds",
    "max_seconds",
    "dev_unit",
    "attention_plots",
    "freeze",
    "new_tokens",
    "lora",
    "phones",
    "source_share",
    "must_beat_source",
)
HELD_OUT_SHARE, MOST_HELD_OUT = 0.05, 2000  # of the distinct sentences


class LmTrainConfig(TrainConfig):
    epochs: PositiveInt = 20
    batch_tokens: PositiveInt = 2048  # padding included
    max_tokens: PositiveInt = 1024  # longer lines are left out
    select_by: Literal["dev_loss", "last"] = "dev_loss"
    average: PositiveInt = 1

    @model_validator(mode="after")
    def _has_no_speech_keys(self) -> Self:
        for key in SPEECH_KEYS:
            if getattr(self, key) != TrainConfig.model_fields[key].default:
                raise ValueError(f"{key} is for speech; remove it (text has batch_tokens and max_tokens)")
        return self


class LmExperimentConfig(NeuralLmConfig):
    train: LmTrainConfig = LmTrainConfig()


class TextBatch(NamedTuple):
    sentences: Padded  # [B, U]

    def count_tokens(self) -> int:
        return int((self.sentences.lengths + 1).sum())

    def losses(self, model: nn.Module, device: torch.device) -> dict[str, Tensor]:
        return model(self.sentences.to(device))


class TextSet:
    def __init__(self, name: str, sentences: Sequence[str], tokenizer: Tokenizer, max_tokens: int) -> None:
        encoded = (np.array(tokenizer.encode(sentence), np.int32) for sentence in sentences)
        self.sentences = [tokens for tokens in encoded if len(tokens) <= max_tokens]
        self.lengths = [len(tokens) + 1 for tokens in self.sentences]
        if long := len(sentences) - len(self.sentences):
            fault = f"{long} of the {len(sentences)} {name} lines are over train.max_tokens ({max_tokens})"
            if 2 * long > len(sentences):
                raise UserError(f"{fault}; give one sentence a line")
            log.warning("%s, and are left out", fault)

    def load(self, indices: Indices) -> TextBatch:
        return TextBatch(pad([torch.from_numpy(self.sentences[i]).long() for i in indices], TOKEN_STEP))

    def fingerprint(self) -> str:
        return hashlib.sha256(np.concatenate([self.lengths, *self.sentences]).tobytes()).hexdigest()


@dataclass
class TextTask(Task):
    config: LmExperimentConfig
    model: NeuralLm
    train_set: TextSet
    dev_set: TextSet
    out: OutputFolder
    ranks: Ranks
    batch_size_key, max_length_key = "train.batch_tokens", "train.max_tokens"

    def fingerprints(self) -> Fingerprints:
        return {"training": self.train_set.fingerprint(), "dev": self.dev_set.fingerprint()}

    def start(self, saved: Progress | None) -> None:
        log.info(f"{sum(self.train_set.lengths):,} tokens to train on")

    def batches(self, epoch: int) -> list[Indices]:
        settings, lengths = self.config.train, self.train_set.lengths
        padded = [round_up(length - 1, TOKEN_STEP) + 1 for length in lengths]
        return shuffled_batches(lengths, settings.batch_tokens, settings.seed, epoch, padded)

    def dev_batches(self) -> list[Indices]:
        return sorted_batches(self.dev_set.lengths, self.config.train.batch_tokens)

    def largest(self, batches: Sequence[Indices]) -> list[Indices]:
        """The batch with the longest sentence, for which self-attention needs most memory."""
        return [max(batches, key=lambda indices: max(self.train_set.lengths[index] for index in indices))]

    def load(self, indices: Indices, epoch: int) -> TextBatch:
        return self.train_set.load(indices)

    def name(self, index: int) -> str:
        return f"sentence {index + 1}"

    @torch.no_grad()
    def evaluate(self, batches: Iterable[Indices]) -> Record:
        sums: Counter[str] = Counter()
        for batch in map(self.dev_set.load, batches):
            with autocast(self.config.train, self.model.device):
                loss = batch.losses(self.model, self.model.device)["loss"]
            sums.update({"loss": loss.item()}, tokens=batch.count_tokens())
        means = mean_losses("dev", self.ranks.add_up(sums))
        return means | {"dev_perplexity": float(np.exp(means["dev_loss"]))}


def hold_out(sentences: Sequence[str]) -> tuple[list[str], list[str]]:
    """Training and dev sentences, with none in both."""
    distinct = sorted(set(sentences))
    if len(distinct) < 2:
        raise UserError(
            "the text has one distinct sentence, so none can be held out; add text, or give --dev"
        )
    count = int(np.clip(HELD_OUT_SHARE * len(distinct), 1, MOST_HELD_OUT))
    dev = [distinct[index] for index in np.random.default_rng(0).permutation(len(distinct))[:count]]
    held = set(dev)
    return [sentence for sentence in sentences if sentence not in held], dev


def train_lm(
    config: LmExperimentConfig,
    tokenizer: Tokenizer,
    training: Sequence[str],
    dev: Sequence[str],
    directory: Path,
    device: torch.device,
    ranks: Ranks = ALONE,
    overwrite: bool = False,
) -> None:
    """Train in `directory`, going on from its checkpoint if it has one, and write its `model`."""
    out, model_out = (OutputFolder(path, "lm", overwrite) for path in (directory, directory / "model"))
    is_in_use = any(directory.glob("[!.]*")) and not (directory / "checkpoints").exists()
    if directory.is_file() or (is_in_use and not overwrite):  # as when the output's name was forgotten
        raise UserError(f"{directory}: this is a file, or it holds other files; name a new directory")
    model_out.check([neural.CONFIG, neural.WEIGHTS, neural.TOKENS])
    train_set = TextSet("training", training, tokenizer, config.train.max_tokens)
    dev_set = TextSet("dev", dev, tokenizer, config.train.max_tokens)
    with ranks.holding(directory):
        torch.manual_seed(config.train.seed)
        model = NeuralLm(config, tokenizer.vocabulary).to(device)
        fit(TextTask(config, model, train_set, dev_set, out, ranks))
        if ranks.leads:
            with model_out.staging(last=[neural.WEIGHTS]) as scratch:
                write_versioned(
                    scratch / neural.CONFIG, neural.FORMAT_VERSION, {"model": config.model.settings()}
                )
                save_weights(model.state_dict(), scratch / neural.WEIGHTS)
                write_text(scratch / neural.TOKENS, neural.token_list(tokenizer))
        ranks.wait()
