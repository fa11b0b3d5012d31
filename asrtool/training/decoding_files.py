"""What a config's `lm` and `tune` add to a trained model's directory."""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import yaml

from asrtool.checkpoints.model_dir import CONFIG, OWN_LM, TUNED, WEIGHTS
from asrtool.data.audio import ReadOptions
from asrtool.errors import UserError
from asrtool.files import write_text
from asrtool.inference.recognizer import Recognizer
from asrtool.inference.tuning import tune
from asrtool.jobs.shards import digest_files
from asrtool.lm.build import build_ngrams
from asrtool.lm.perplexity import perplexity
from asrtool.lm.text import read_sentences
from asrtool.lm.units import load_ngrams
from asrtool.lm.words import WordLm
from asrtool.outputs import OutputFolder
from asrtool.training.config import ExperimentConfig, OwnLmConfig
from asrtool.training.speech import SpeechTask

log = logging.getLogger(__name__)

SEARCH_WEIGHTS = ("ctc_weight", "lm_weight", "penalty", "word_bonus", "token_lm_share")


def decoding_files(config: ExperimentConfig) -> list[str]:
    """The names of those that it asks for."""
    return [name for name, wanted in ((OWN_LM, config.lm), (TUNED, config.tune)) if wanted]


def lm_sources(lm: OwnLmConfig) -> list[Path]:
    """The files that the config names for the language model. Each must exist."""
    files = [
        path / "text" if path.is_dir() else path for path in map(Path, [lm.arpa] if lm.arpa else lm.text)
    ]
    for path in files:
        if not path.is_file():
            raise UserError(f"{path.absolute()}: no such file; correct lm.{'arpa' if lm.arpa else 'text'}")
    return files


@dataclass(frozen=True)
class DecodingFiles:
    """Makes each file only if it is missing, or if something that it follows from has changed."""

    task: SpeechTask
    model: OutputFolder

    def add_lm(self, train_dir: Path, dev_dir: Path) -> None:
        lm, tokenizer = self.task.config.lm, self.task.system.tokenizer
        if lm is None:
            self._remove(OWN_LM)
            return

        def build(path: Path) -> None:
            if lm.arpa:
                load_ngrams(Path(lm.arpa), tokenizer)  # a file that does not fit is refused by its own name
                shutil.copyfile(lm.arpa, path)
            else:
                build_ngrams([train_dir, *map(Path, lm.text)], tokenizer, lm, path)

        settings = lm.model_dump(mode="json", exclude={"text", "arpa"})
        texts = digest_files([train_dir / "text", *lm_sources(lm)])
        if self._make(OWN_LM, build, [settings, tokenizer.pieces, texts]):
            # It is loaded only in its place, because the compiled form is cached by the file's path.
            made = load_ngrams(self.model.path / OWN_LM, tokenizer)
            dev = read_sentences([dev_dir], tokenizer, held_out=True, words=isinstance(made, WordLm))
            log.info("perplexity on %s: %s", dev_dir, perplexity(made, dev, tokenizer))

    def add_tuned(
        self, dev_dir: Path, reading: ReadOptions, unit: Literal["word", "char"], overrides: Sequence[str]
    ) -> None:
        """A weight that `overrides` name is kept as it is."""
        if not self.task.config.tune:
            self._remove(TUNED)
            return
        named = {override.partition("=")[0].strip() for override in overrides}
        kept = {
            key: getattr(self.task.config.decode, key) for key in SEARCH_WEIGHTS if f"decode.{key}" in named
        }

        def search(path: Path) -> None:
            recognizer = Recognizer.load(self.model.path, str(self.task.model.device), trust_code=True)
            path.write_text(yaml.safe_dump(tune(recognizer, dev_dir, reading, unit, **kept), sort_keys=False))

        files = [self.model.path / name for name in (CONFIG, WEIGHTS, OWN_LM)]
        self._make(TUNED, search, [unit, kept, digest_files([path for path in files if path.exists()])])

    def forget(self) -> None:
        """Call it when another model's files take the place of these."""
        for name in (OWN_LM, TUNED):
            self._stamp(name).unlink(missing_ok=True)

    def _stamp(self, name: str) -> Path:
        return self.task.out.path / "checkpoints" / f"{name}.inputs"

    def _make(self, name: str, write: Callable[[Path], None], inputs: list[object]) -> bool:
        """Whether the file had to be made."""
        stamp = self._stamp(name)
        digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
        if self.model.owned([name]) and stamp.is_file() and stamp.read_text() == digest:
            log.info("%s is up to date", self.model.path / name)
            return False
        stamp.unlink(missing_ok=True)
        self._remove(TUNED)  # it was tuned for another model or language model
        with self.model.staging() as scratch:
            write(scratch / name)
        write_text(stamp, digest)
        log.info("made %s", self.model.path / name)
        return True

    def _remove(self, name: str) -> None:
        """Only if training made it."""
        if self.model.owned([name]):
            self.model.write({name: None})
