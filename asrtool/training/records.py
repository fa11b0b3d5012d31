"""What a run reports after each epoch: a log line, log.jsonl, curves.png and, if asked, TensorBoard."""

import json
import logging
import time

from asrtool.errors import UserError
from asrtool.inference.pictures import draw_curves
from asrtool.outputs import OutputFolder
from asrtool.training.checkpoints import Record
from asrtool.training.config import TrainConfig

log = logging.getLogger(__name__)

LOG, CURVES = "log.jsonl", "curves.png"
SECONDS_BETWEEN_PICTURES = 60  # drawing takes as long as a small corpus's epoch


def rounded_time(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


class Records:
    def __init__(self, out: OutputFolder, settings: TrainConfig) -> None:
        out.check([LOG, CURVES])
        self.out, self.settings = out, settings
        self.error_name = "WER" if settings.dev_unit == "word" else "CER"
        self.drawn = time.monotonic()
        self.board = None
        if settings.tensorboard:
            try:
                from torch.utils.tensorboard import SummaryWriter
            except ImportError:
                raise UserError("train.tensorboard needs the extra: pip install tensorboard") from None
            self.board = SummaryWriter(str(out.path / "tensorboard"))

    def add_epoch(self, history: list[Record]) -> None:
        record = history[-1]
        skipped = f", {record['skipped_steps']} steps skipped" if record["skipped_steps"] else ""
        if "dev_error" in record:
            quality = f"{self.error_name} {record['dev_error']:.2f}%"
        else:
            quality = f"perplexity {record['dev_perplexity']:.3f} a token"
        seconds_left = record["seconds"] * (self.settings.epochs - record["epoch"])
        left = f"; about {rounded_time(seconds_left)} left" if seconds_left >= 60 else ""
        log.info(
            f"epoch {record['epoch']}/{self.settings.epochs}: train loss {record['train_loss']:.3f}, "
            f"dev loss {record['dev_loss']:.3f}, dev {quality}, {record['seconds']:.1f} s{skipped}{left}"
        )
        self._write_log(history)
        if time.monotonic() - self.drawn > SECONDS_BETWEEN_PICTURES:
            self._draw(history)
        if self.board:
            for name, value in record.items():
                self.board.add_scalar(name.replace("_", "/", 1), value, record["epoch"])
            self.board.flush()

    def finish(self, history: list[Record]) -> None:
        self._write_log(history)
        self._draw(history)
        if self.board:
            self.board.close()

    def _write_log(self, history: list[Record]) -> None:
        # Written whole from the checkpoint's history, so a crash can neither lose nor repeat a line.
        self.out.write({LOG: "".join(json.dumps(record) + "\n" for record in history)})

    def _draw(self, history: list[Record]) -> None:
        if "dev_error" in history[-1]:  # a language model has no error rate
            with self.out.staging() as scratch:
                draw_curves(history, self.error_name, scratch / CURVES)
        self.drawn = time.monotonic()
