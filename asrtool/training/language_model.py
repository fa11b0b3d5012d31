"""A neural language model's training: text for the loop that trains every model."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import PositiveInt, model_validator

from asrtool.checkpoints.model_dir import save_weights
from asrtool.config import write_versioned
from asrtool.data.batches import shuffled_batches, sorted_batches
from asrtool.errors import UserError
from asrtool.features.augment import AugmentConfig
from asrtool.files import atomic_directory, exclusive_use, write_text
from asrtool.lm import neural
from asrtool.lm.neural import NeuralLm, NeuralLmConfig
from asrtool.tensors import pad, round_up
from asrtool.text.tokens import Tokenizer
from asrtool.training.checkpoints import Progress
from asrtool.training.config import TrainConfig
from asrtool.training.dataset import TOKEN_STEP, Batch
from asrtool.training.experiment import open_run
from asrtool.training.loop import Loop
from asrtool.training.ranks import ALONE, Ranks
from asrtool.training.records import Records

log = logging.getLogger(__name__)

SPEECH_KEYS = ("batch_seconds", "max_seconds", "dev_unit", "attention_plots", "freeze", "new_tokens")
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
    augment: ClassVar = AugmentConfig(specaugment=None)


class TextBatch(Batch):
    """Its features are its targets, and it has no utterances."""

    def count_tokens(self) -> int:
        return int((self.targets.lengths + 1).sum())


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

    def largest(self, batches: Sequence[list[int]]) -> list[list[int]]:
        """The batch with the longest sentence, for which self-attention needs most memory."""
        return [max(batches, key=lambda indices: max(self.lengths[index] for index in indices))]

    def load(self, indices: Sequence[int], seed: Sequence[int] = ()) -> Batch:
        tokens = pad([torch.from_numpy(self.sentences[index]).long() for index in indices], TOKEN_STEP)
        return TextBatch([], tokens, tokens)

    def fingerprint(self) -> str:
        return hashlib.sha256(np.concatenate([self.lengths, *self.sentences]).tobytes()).hexdigest()


class TextTrainer(Loop):
    size_key = "train.batch_tokens"
    train_set: TextSet
    dev_set: TextSet

    def __init__(
        self, config: LmExperimentConfig, model: NeuralLm, train_set: TextSet, dev_set: TextSet, ranks: Ranks
    ) -> None:
        super().__init__(config, model, ranks)
        self.train_set, self.dev_set, self.batch_tokens = train_set, dev_set, config.train.batch_tokens
        self.padded = [round_up(length - 1, TOKEN_STEP) + 1 for length in train_set.lengths]

    def batches(self, epoch: int) -> list[list[int]]:
        lengths, seed = self.train_set.lengths, self.settings.seed
        return shuffled_batches(lengths, self.batch_tokens, seed, epoch, self.padded)

    def name(self, index: int) -> str:
        return f"sentence {index + 1}"

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        self.model.eval()
        sums: Counter[str] = Counter()
        for indices in self.ranks.share(sorted_batches(self.dev_set.lengths, self.batch_tokens)):
            batch = self.dev_set.load(indices)
            with self.autocast():
                loss = self.model(batch.features, batch.targets.to(self.model.device))["loss"]
            sums.update({"loss": loss.item()}, tokens=batch.count_tokens())
        means = self.dev_means(sums)
        return means | {"dev_perplexity": float(np.exp(means["dev_loss"]))}

    def _memory_advice(self, batch: Batch) -> str:
        return (
            f"with {batch.count_tokens()} tokens; lower train.batch_tokens (now {self.batch_tokens}) "
            "and raise train.accumulate, or lower train.max_tokens"
        )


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
) -> None:
    """Train in `directory`, going on from its checkpoint if it has one, and write its `model`."""
    if directory.is_file() or (any(directory.glob("[!.]*")) and not (directory / ".lock").exists()):
        raise UserError(f"{directory}: this is a file, or it holds other files; name a new directory")
    train_set = TextSet("training", training, tokenizer, config.train.max_tokens)
    dev_set = TextSet("dev", dev, tokenizer, config.train.max_tokens)
    with exclusive_use(directory) if ranks.leads else nullcontext():
        ranks.wait()
        torch.manual_seed(config.train.seed)
        model = NeuralLm(config, tokenizer.vocabulary).to(device)
        trainer = TextTrainer(config, model, train_set, dev_set, ranks)
        checkpoints, progress = open_run(trainer, config, directory)
        log.info(
            f"{sum(weight.numel() for weight in model.parameters()):,} parameters; "
            f"{sum(train_set.lengths):,} tokens to train on; {device}"
        )
        records = Records(directory, config.train) if ranks.leads else None
        progress = trainer.run(progress or Progress(), checkpoints, records)
        if records:
            model.load_state_dict(checkpoints.average(progress))
            with atomic_directory(directory / "model") as scratch:
                write_versioned(
                    scratch / neural.CONFIG, neural.FORMAT_VERSION, {"model": config.model.settings()}
                )
                save_weights(model.state_dict(), scratch / neural.WEIGHTS)
                write_text(scratch / neural.TOKENS, neural.token_list(tokenizer))
            records.finish(progress.history)
        ranks.wait()
