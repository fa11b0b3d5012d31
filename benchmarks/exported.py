"""Transcribe files with an export, in the program that it was made for. It imports nothing of asrtool.

python benchmarks/exported.py RUNNER EXPORT AUDIO... > hyp    # then: asrtool score REF hyp --normalize

RUNNER is a key of `RUNNERS`. The files must have 16 kHz and one channel.
"""

import json
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile

Transcribe = Callable[[np.ndarray], str]


def one_thread() -> object:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return options


def in_onnx_asr(folder: Path) -> Transcribe:
    import onnx_asr

    kind = json.loads((folder / "config.json").read_bytes())["model_type"]
    return onnx_asr.load_model(kind, folder, sess_options=one_thread()).recognize


def in_script(folder: Path) -> Transcribe:
    sys.modules["torch"] = None  # so that importing it fails
    return runpy.run_path(str(folder / "transcribe.py"))["Transcriber"](folder, one_thread()).transcribe


def in_transformers(folder: Path) -> Transcribe:
    import transformers

    pipeline = transformers.pipeline("automatic-speech-recognition", str(folder))
    return lambda samples: pipeline(samples)["text"]


def in_faster_whisper(folder: Path) -> Transcribe:
    """`folder` is what ct2-transformers-converter made of the export."""
    import faster_whisper

    model = faster_whisper.WhisperModel(str(folder), compute_type="float32", cpu_threads=1)
    options = {"language": "en", "without_timestamps": True}
    return lambda samples: "".join(each.text for each in model.transcribe(samples, **options)[0])


def in_faster_whisper_padded(folder: Path) -> Transcribe:
    """With silence up to 30 s, as Whisper was trained. By itself it pads the features with zeros."""
    transcribe = in_faster_whisper(folder)
    return lambda samples: transcribe(np.pad(samples, (0, max(30 * 16000 - len(samples), 0))))


RUNNERS = {
    "onnx-asr": in_onnx_asr,
    "script": in_script,
    "transformers": in_transformers,
    "faster-whisper": in_faster_whisper,
    "faster-whisper-padded": in_faster_whisper_padded,
}

if __name__ == "__main__":
    runner, export, *files = sys.argv[1:]
    transcribe = RUNNERS[runner](Path(export))
    started = time.process_time()
    for file in map(Path, files):
        print(file.stem, transcribe(soundfile.read(file, dtype="float32")[0]).strip(), flush=True)
    print(f"{time.process_time() - started:.1f} CPU seconds, without loading", file=sys.stderr)
