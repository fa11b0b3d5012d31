"""Runs a model that `asrtool export --to onnx` wrote. It needs neither torch nor asrtool.

    pip install onnxruntime soundfile soxr
    python transcribe.py AUDIO...

B counts utterances, N samples, T encoder frames, J the joint network's width, and V tokens.
"""

import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime

# These names are onnx-asr's.
CONFIG, VOCABULARY, BLANK = "config.json", "vocab.txt", "<blk>"
CTC, ENCODER, JOINT = "model.onnx", "encoder-model.onnx", "decoder_joint-model.onnx"
STATES = ("input_states_1", "input_states_2")
PAUSE_SECONDS = 0.3  # long audio is cut in the middle of its quietest stretches of this length


class Transcriber:
    """`Transcriber(folder).transcribe(samples)`, by greedy search."""

    def __init__(
        self, folder: str | Path = Path(__file__).parent, options: onnxruntime.SessionOptions | None = None
    ) -> None:
        folder = Path(folder)
        self.config = json.loads((folder / CONFIG).read_bytes())
        self.sample_rate: int = self.config["sample_rate"]
        lines = (folder / VOCABULARY).read_text("utf-8").splitlines()
        self.pieces = [line.rpartition(" ")[0] for line in lines]
        self.blank = self.pieces.index(BLANK)
        is_ctc = self.config["model_type"].endswith("ctc")
        self.encoder = onnxruntime.InferenceSession(folder / (CTC if is_ctc else ENCODER), options)
        self.joint = None if is_ctc else onnxruntime.InferenceSession(folder / JOINT, options)

    def transcribe(self, samples: np.ndarray) -> str:
        """samples [N] are floats in -1..1, at `sample_rate`."""
        if samples.ndim != 1 or samples.dtype.kind != "f":
            raise ValueError(f"samples must be one channel of floats, not {samples.dtype} {samples.shape}")
        texts = []
        for piece in self.cut(samples.astype(np.float32)):
            (frames,) = self.encode(piece[None], np.array([len(piece)]))
            texts.append(self.text(self.search_transducer(frames) if self.joint else self.search_ctc(frames)))
        return " ".join(filter(None, texts))

    def cut(self, samples: np.ndarray) -> Iterator[np.ndarray]:
        """Pieces that are not too long for the model."""
        whole, piece = (int(self.config[f"{name}_seconds"] * self.sample_rate) for name in ("whole", "piece"))
        pause, too_long = min(int(PAUSE_SECONDS * self.sample_rate), piece // 4), len(samples) > whole
        while too_long and len(samples) > piece:
            energy = np.square(samples[piece // 3 : piece], dtype=np.float64).cumsum()
            end = piece // 3 + int((energy[pause:] - energy[:-pause]).argmin()) + pause // 2
            yield samples[:end]
            samples = samples[end:]
        yield samples

    def encode(self, signal: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        """For each row, CTC's log-probabilities [T, V], or a transducer's frames [T, J]."""
        values, counts = self.encoder.run(None, {"audio_signal": signal, "length": lengths.astype(np.int64)})
        rows = values.transpose(0, 2, 1) if self.joint else values
        return [row[:count] for row, count in zip(rows, counts, strict=True)]

    def search_ctc(self, log_probs: np.ndarray) -> list[int]:
        best = log_probs.argmax(1)
        return best[(best != self.blank) & (np.diff(best, prepend=-1) != 0)].tolist()

    def search_transducer(self, frames: np.ndarray) -> list[int]:
        tokens, states, now, at_this_frame = [self.blank], self.start(), 0, 0
        while now < len(frames):
            scores, next_states = self.step(frames[now], tokens[-1], states)
            token, durations = int(scores[: len(self.pieces)].argmax()), scores[len(self.pieces) :]
            if token != self.blank:
                tokens.append(token)
                states, at_this_frame = next_states, at_this_frame + 1
            must_move = token == self.blank or at_this_frame == self.config["max_tokens_per_step"]
            if move := max(int(durations.argmax()) if len(durations) else 0, must_move):
                now, at_this_frame = now + move, 0
        return tokens[1:]

    def start(self) -> list[np.ndarray]:
        """The predictor's states before any token."""
        assert self.joint
        shapes = {each.name: each.shape for each in self.joint.get_inputs()}
        return [np.zeros((shapes[name][0], 1, shapes[name][2]), np.float32) for name in STATES]

    def step(
        self, frame: np.ndarray, last_token: int, states: list[np.ndarray]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The log-probabilities of each token, and then of each duration; the states after `last_token`."""
        assert self.joint
        inputs = {"encoder_outputs": frame[None, :, None], "targets": [[last_token]], "target_length": [1]}
        scores, *next_states = self.joint.run(None, inputs | dict(zip(STATES, states, strict=True)))
        return scores.ravel(), next_states

    def text(self, tokens: Iterable[int]) -> str:
        spelt = "".join(self.pieces[token] for token in tokens).replace("▁", " ").encode()
        joined = re.sub(rb"<0x([0-9A-F]{2})>", lambda found: bytes.fromhex(found[1].decode()), spelt)
        return " ".join(unicodedata.normalize("NFC", joined.decode(errors="replace")).split())


def main(paths: list[str]) -> None:
    import soundfile
    import soxr

    if not paths:
        sys.exit("usage: python transcribe.py AUDIO...")
    model = Transcriber()
    for path in paths:
        try:
            channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
        except soundfile.SoundFileError as error:
            sys.exit(f"error: {error}")
        text = model.transcribe(soxr.resample(channels.mean(1), rate, model.sample_rate))
        print(Path(path).stem, text, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
