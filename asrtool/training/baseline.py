"""The untouched source of a fine-tuning run, which the tuned model must beat on the dev set."""

import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from asrtool.checkpoints.model_dir import OWN_LM, TUNED, save_system
from asrtool.checkpoints.sources import load_model, locate
from asrtool.data.audio import ReadOptions
from asrtool.data.datadir import read_data_dir
from asrtool.data.digests import TRAINED_ON
from asrtool.errors import UserError
from asrtool.features.source import match_features
from asrtool.inference.recognizer import Recognizer
from asrtool.outputs import OutputFolder
from asrtool.scoring.rules import Rules
from asrtool.scoring.scores import count_errors
from asrtool.training.config import ExperimentConfig

log = logging.getLogger(__name__)

COMPARISON = "source.json"


@dataclass(frozen=True)
class DevScorer:
    """Scores a stored model as `decode` and `score --normalize` would, so that style alone wins nothing."""

    directory: Path
    reading: ReadOptions
    rules: Rules
    device: torch.device

    def error(self, model: Path, **options: Any) -> float:
        """In percent. An utterance that the model fails on counts as unheard."""
        # Training has already loaded the source, with the user's own `trust_code`.
        recognizer = Recognizer.load(model, str(self.device), trust_code=True)
        dev = read_data_dir(self.directory, need_text=True)
        dev = match_features(self.directory, dev, recognizer.system.config.features, self.reading.channel)
        results = dict(recognizer.engine(self.reading, **options).transcribe(dev))
        heard = ("" if isinstance(results[n], UserError) else str(results[n]) for n in range(len(dev)))
        return count_errors((utterance.text or "" for utterance in dev), heard, self.rules).rate


@dataclass(frozen=True)
class Baseline:
    source: Path
    asked: dict[str, Any]  # the language and the task: all that the source is told of the run's config
    scorer: DevScorer
    error: float

    @classmethod
    def measure(cls, config: ExperimentConfig, scorer: DevScorer) -> "Baseline":
        assert config.init
        source, asked = locate(config.init), {"language": config.decode.language, "task": config.decode.task}
        error = scorer.error(source, **asked)
        log.info(f"{config.init}, untouched: dev {scorer.rules.label} {error:.2f}%")
        return cls(source, asked, scorer, error)

    def choose(self, model: OutputFolder, experiment: OutputFolder, must_beat: bool) -> bool:
        """Put the source in the place of a tuned model that is no better. Says whether it did."""
        error, label = self.scorer.error(model.path), self.scorer.rules.label
        verdict = f"dev {label} is {error:.2f}% after fine-tuning, and {self.error:.2f}% for the source"
        keeps_source = must_beat and error >= self.error
        if keeps_source:
            self._save(model)
            log.warning(
                f"{verdict}, so {model.path} is the source, unchanged. More data or a lower "
                "train.optimizer.lr may help. For the tuned model, add --set train.must_beat_source=false"
            )
        else:
            log.log(logging.INFO if error < self.error else logging.WARNING, verdict)
        comparison = {
            "source": str(self.source.absolute()),
            **self.asked,
            "unit": self.scorer.rules.unit,
            "source_dev_error": self.error,
            "tuned_dev_error": error,
            "kept": "source" if keeps_source else "tuned",
        }
        experiment.write({COMPARISON: json.dumps(comparison, indent=2) + "\n"})
        return keeps_source

    def _save(self, out: OutputFolder) -> None:
        system = load_model(self.source, trust_code=True)
        decode = system.config.decode.model_copy(update=self.asked)
        system = replace(system, config=system.config.model_copy(update={"decode": decode}))
        # The tuned model's own go, and the source's come with it.
        names = (OWN_LM, TUNED, TRAINED_ON)
        extras = {name: (self.source / name).read_bytes() for name in names if (self.source / name).is_file()}
        save_system(system, out, dict.fromkeys(out.owned(names)) | extras)
