"""The task of a speech model: batches of audio, word cuts for splicing, and the dev error rate."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

from asrtool.checkpoints.model_dir import System
from asrtool.data.batches import shuffled_batches, sorted_batches
from asrtool.models.model import Model
from asrtool.outputs import OutputFolder
from asrtool.scoring.rules import Rules
from asrtool.scoring.scores import count_errors
from asrtool.search.decoding import search
from asrtool.search.options import DecodeConfig
from asrtool.tensors import Padded
from asrtool.training.checkpoints import Fingerprints, Progress, Record
from asrtool.training.config import ExperimentConfig
from asrtool.training.dataset import Dataset, SpeechBatch, digest_lines, report_dropped
from asrtool.training.lora import digest_frozen
from asrtool.training.ranks import ALONE, Ranks
from asrtool.training.splicing import Splicer, Stretches, choose_join, cut_at_words, is_time_to_cut
from asrtool.training.task import Indices, Share, Task
from asrtool.training.updates import autocast, mean_losses

log = logging.getLogger(__name__)


class SpeechTask(Task):
    config: ExperimentConfig
    model: Model
    batch_size_key, max_length_key = "train.batch_seconds", "train.max_seconds"

    def __init__(
        self,
        config: ExperimentConfig,
        system: System,
        train_set: Dataset,
        dev_set: Dataset,
        out: OutputFolder,
        ranks: Ranks = ALONE,
    ) -> None:
        self.config, self.model, self.out, self.ranks = config, system.model, out, ranks
        self.system, self.whole_set, self.dev_set = system, train_set, dev_set
        self.train_set = train_set  # as this epoch has it: spliced, and cut into excerpts
        # A pretrained model has its own way with punctuation, which is no error.
        self.rules = Rules(config.train.dev_unit, normalize=bool(config.init))
        self.join = choose_join([example.utterance.text or "" for example in train_set.examples])

    def fingerprints(self) -> Fingerprints:
        data = self.whole_set.fingerprints("training") | self.dev_set.fingerprints("dev")
        if self.model.phones:
            data["lexicon"] = digest_lines(map(str, sorted(self.model.phones.lexicon.items())))
        # A LoRA checkpoint is of use only with the weights that it adapts.
        return data | {"source model": digest_frozen(self.model)} if self.config.train.lora else data

    def start(self, saved: Progress | None) -> None:
        if self.ranks.leads:
            report_dropped(self.train_set, "train", self.out)
            report_dropped(self.dev_set, "dev", self.out)
            if self.config.by_corpus:
                self.out.write({"settings.yaml": self.config.as_yaml()})
        self.ranks.wait()
        log.info(
            f"{len(self.train_set.examples)} training utterances, "
            f"{sum(self.train_set.seconds()) / 3600:.2f} h; {self.system.tokenizer.vocabulary.size} tokens"
        )
        if saved:
            self._use_cuts(saved)
        elif not self.config.init:
            self.model.normalizer.fit(self.train_set.sample_features())

    def start_epoch(self, progress: Progress, share: Share) -> None:
        splice = self.config.augment.splice
        if splice and not progress.step and is_time_to_cut(splice, progress.epoch - 1):
            self.train_set = self.whole_set
            # An epoch's batches have the shapes whose kernels are ready.
            progress.stretches = self._cut_at_words(share(self.batches(0)))
            log.info("cut the training utterances into %d stretches", sum(map(len, progress.stretches)))
        self._use_cuts(progress)

    def _use_cuts(self, progress: Progress) -> None:
        splice = self.config.augment.splice
        if splice and progress.stretches:
            speakers = [example.utterance.speaker for example in self.train_set.examples]
            splicer = Splicer(splice, self.system, speakers, progress.stretches, self.join)
            seed = (self.config.train.seed, progress.epoch)
            self.train_set = replace(self.whole_set, splicer=splicer, excerpt_seed=seed)

    @torch.no_grad()
    def _cut_at_words(self, batches: Iterable[Indices]) -> list[Stretches]:
        """Every training example's stretches, from this rank's batches and the other ranks'."""
        plain, found = replace(self.whole_set, noise=None), {}
        for indices in batches:
            features = plain.load(indices).features
            with autocast(self.config.train, self.model.device):
                encoded = self.model.encode(features.to(self.model.device))
                for row, index in enumerate(indices):
                    own = Padded(encoded.values[row, None], encoded.lengths[row, None])
                    frames, tokens = plain.examples[index].frames, plain.examples[index].tokens.tolist()
                    found[index] = cut_at_words(
                        self.system, own, features.values[row, :frames], tokens, self.join
                    )
        found = {index: parts for share in self.ranks.gather(found) for index, parts in share.items()}
        return [found[index] for index in range(len(found))]

    def batches(self, epoch: int) -> list[Indices]:
        settings, padded = self.config.train, self.train_set.padded_seconds()
        return shuffled_batches(
            self.train_set.seconds(), settings.batch_seconds, settings.seed, epoch, padded
        )

    def dev_batches(self) -> list[Indices]:
        return sorted_batches(self.dev_set.seconds(), self.config.train.batch_seconds)

    def largest(self, batches: Sequence[Indices]) -> list[Indices]:
        return self.train_set.largest(batches)

    def load(self, indices: Indices, epoch: int) -> SpeechBatch:
        return self.train_set.load(indices, (self.config.train.seed, epoch))

    def name(self, index: int) -> str:
        return self.train_set.name(index)

    @torch.no_grad()
    def evaluate(self, batches: Iterable[Indices]) -> Record:
        """The losses, and the error rate of greedy search."""
        decode, device = self.config.decode, self.model.device
        greedy = DecodeConfig(
            search="greedy",
            max_length_ratio=decode.max_length_ratio,
            language=decode.language,
            task=decode.task,
        )
        sums: Counter[str] = Counter()
        texts: list[tuple[str, str]] = []  # reference and hypothesis
        for indices in batches:
            batch = self.dev_set.load(indices)
            with autocast(self.config.train, device):
                encoded = self.model.encode(batch.features.to(device))
                losses = self.model.losses(encoded, batch.targets.to(device))
                found = search(self.model, encoded, greedy)
            sums.update({name: loss.item() for name, loss in losses.items()}, tokens=batch.count_tokens())
            for index, ranked in zip(indices, found, strict=True):
                hypothesis = self.system.tokenizer.decode(ranked[0].tokens if ranked else ())
                texts.append((self.dev_set.examples[index].utterance.text or "", hypothesis))
        references, hypotheses = zip(*(pair for own in self.ranks.gather(texts) for pair in own), strict=True)
        error = count_errors(references, hypotheses, self.rules).rate
        return mean_losses("dev", self.ranks.add_up(sums)) | {"dev_error": error}
