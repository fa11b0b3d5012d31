"""What the loop needs to train a speech model: batches of audio, word cuts, and the dev error."""

import logging
from collections import Counter
from dataclasses import replace

import torch

from asrtool.checkpoints.model_dir import System
from asrtool.data.batches import shuffled_batches, sorted_batches
from asrtool.scoring import error_rate
from asrtool.search.decoding import DecodeConfig, search
from asrtool.tensors import Padded
from asrtool.training.checkpoints import Checkpoints, Progress
from asrtool.training.config import ExperimentConfig
from asrtool.training.dataset import Dataset
from asrtool.training.loop import Loop
from asrtool.training.ranks import ALONE, Ranks
from asrtool.training.splicing import Splicer, Stretches, choose_join, cut_at_words, is_time_to_cut

log = logging.getLogger(__name__)


class Trainer(Loop):
    """Trains a speech model."""

    size_key = "train.batch_seconds"
    train_set: Dataset
    dev_set: Dataset

    def __init__(
        self,
        config: ExperimentConfig,
        system: System,
        train_set: Dataset,
        dev_set: Dataset,
        ranks: Ranks = ALONE,
    ) -> None:
        super().__init__(config, system.model, ranks)
        self.system, self.train_set, self.dev_set = system, train_set, dev_set
        self.splice = config.augment.splice
        self.join = choose_join([example.utterance.text or "" for example in train_set.examples])
        limit, language = config.decode.max_length_ratio, config.decode.language
        self.greedy = DecodeConfig(search="greedy", max_length_ratio=limit, language=language)

    def batches(self, epoch: int) -> list[list[int]]:
        seconds, padded = self.train_set.seconds(), self.train_set.padded_seconds()
        return shuffled_batches(seconds, self.settings.batch_seconds, self.settings.seed, epoch, padded)

    def name(self, index: int) -> str:
        return self.train_set.examples[index].utterance.id

    def _train_epoch(self, progress: Progress, checkpoints: Checkpoints) -> float:
        if self.splice and not progress.step and is_time_to_cut(progress.epoch - 1):
            found = self._cut_training_set()
            self._stop_if_asked(progress, checkpoints)
            progress.stretches = [found[index] for index in range(len(found))]
            log.info("cut the training utterances into %d stretches to splice", sum(map(len, found.values())))
        if self.splice and progress.stretches:
            speakers = [example.utterance.speaker for example in self.train_set.examples]
            splicer = Splicer(self.splice, self.system, speakers, progress.stretches, self.join)
            self.train_set = replace(self.train_set, splicer=splicer)
        return super()._train_epoch(progress, checkpoints)

    @torch.no_grad()
    def _cut_training_set(self) -> dict[int, Stretches]:
        """By the examples' indices. A stop signal cuts it short."""
        self.model.eval()
        plain, found = replace(self.train_set, noise=None, splicer=None), {}
        # An epoch's batches have the shapes whose kernels are ready.
        for indices in self.ranks.share(self.batches(0)):
            features = plain.load(indices).features
            with self.autocast():
                encoded = self.model.encode(features.to(self.model.device))
                for row, index in enumerate(indices):
                    own = Padded(encoded.values[row, None], encoded.lengths[row, None])
                    _, frames, tokens = plain.examples[index]
                    found[index] = cut_at_words(
                        self.system, own, features.values[row, :frames], tokens.tolist(), self.join
                    )
            if self.stop.signal:
                break
        return {index: parts for share in self.ranks.gather(found) for index, parts in share.items()}

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """The dev set's losses, and its error rate under greedy search. A stop signal cuts it short."""
        self.model.eval()
        self.ranks.follow_leader(self.buffers)
        sums: Counter[str] = Counter()
        texts: list[tuple[str, str]] = []  # reference and hypothesis
        for indices in self.ranks.share(sorted_batches(self.dev_set.seconds(), self.settings.batch_seconds)):
            batch = self.dev_set.load(indices)
            with self.autocast():
                encoded = self.model.encode(batch.features.to(self.model.device))
                losses = self.model.losses(encoded, batch.targets.to(self.model.device))
                found = search(self.model, encoded, self.greedy)
            sums.update({name: loss.item() for name, loss in losses.items()}, tokens=batch.count_tokens())
            for utterance, ranked in zip(batch.utterances, found, strict=True):
                texts.append(
                    (utterance.text or "", self.system.tokenizer.decode(ranked[0].tokens if ranked else ()))
                )
            if self.stop.signal:
                break
        references, hypotheses = zip(*(pair for own in self.ranks.gather(texts) for pair in own), strict=True)
        error = error_rate(references, hypotheses, self.settings.dev_unit)
        return self.dev_means(sums) | {"dev_error": error}
