"""A CTC or transducer model as ONNX graphs, with onnx-asr's names for their files, inputs and outputs."""

import json
import logging
import re
import shlex
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnxruntime
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor

from asrtool.checkpoints.model_dir import System
from asrtool.config import Settings
from asrtool.errors import UserError, is_out_of_memory
from asrtool.export import transcribe
from asrtool.export.check import audio_features, forced_tokens
from asrtool.export.graphs import EncoderGraph, JointGraph
from asrtool.export.onnx_layers import replace_linears, replace_rnns
from asrtool.export.transcribe import BLANK, CONFIG, CTC, ENCODER, JOINT, VOCABULARY, Transcriber
from asrtool.features.spectral import LogMelConfig, compute_features
from asrtool.inference.segmenting import EDGE_FRAMES, Segmenter
from asrtool.lm.token_texts import token_texts
from asrtool.tensors import pad
from asrtool.text.tokens import WORD_START, Tokenizer

log = logging.getLogger(__name__)

SCRIPT = "transcribe.py"
# A graph's weights lie beside it when they are too large for its own file.
FILES = (CONFIG, VOCABULARY, SCRIPT, *(name + end for name in (CTC, ENCODER, JOINT) for end in ("", ".data")))
ONNX_ASR_FEATURES = [
    LogMelConfig(style="nemo", fft=fft, bins=bins) for bins in (80, 128) for fft in (512, None)
]
OPSET = 20
MOST_TOKENS_A_FRAME = 10


def refuse_unsuited(system: System) -> None:
    if decoder := system.model.decoder:
        remedy = "use --to transformers" if decoder.prompt else "train it with a CTC head too"
        raise UserError(f"it has no CTC or transducer head, which --to onnx needs; {remedy}")


def usage(system: System, out: Path) -> str:
    if _suits_onnx_asr(system):
        return f"load it with onnx_asr.load_model({_config(system)['model_type']!r}, {str(out)!r})"
    return f"run it with: python {shlex.quote(str(out / SCRIPT))} AUDIO"


def _suits_onnx_asr(system: System) -> bool:
    """It computes NeMo's features itself, and for CTC it takes the number of frames to be rounded up."""
    model, frames = system.model, torch.arange(1, 1000)
    same_lengths = torch.equal(model.output_lengths(frames), (frames - 1) // model.stride + 1)
    return system.config.features in ONNX_ASR_FEATURES and (same_lengths or model.transducer is not None)


def write(system: System, folder: Path, precision: str) -> None:
    """The model has one head. It cannot be run in torch afterwards."""
    model, takes_samples = system.model, not _suits_onnx_asr(system)
    (folder / CONFIG).write_text(json.dumps(_config(system), indent=2) + "\n", "utf-8")
    (folder / VOCABULARY).write_text(vocabulary_lines(system.tokenizer), "utf-8")
    if takes_samples:
        shutil.copyfile(transcribe.__file__, folder / SCRIPT)
    log.info("tracing the model, which takes some seconds for each of its layers")
    replace_rnns(model)
    if precision == "int8":
        replace_linears(model.encoder)
    encoder = EncoderGraph(model, audio_features(system) if takes_samples else None)
    _save(encoder, folder / (ENCODER if model.transducer else CTC))
    if model.transducer:
        _save(JointGraph(model.transducer), folder / JOINT)


def _config(system: System) -> Settings:
    model, features = system.model, audio_features(system)
    head = "ctc" if not model.transducer else "tdt" if model.transducer.durations else "rnnt"
    lengths = Segmenter.of(features, False, system.config.decode.piece_seconds, model.max_frames)
    return {
        # onnx-asr refuses a type that it does not know, and so never gives such a graph its own features.
        "model_type": f"{'nemo-conformer' if _suits_onnx_asr(system) else 'samples'}-{head}",
        "sample_rate": features.sample_rate,
        "features_size": features.dim,
        "subsampling_factor": model.stride,
        "frame_seconds": system.encoder_frame_seconds,
        "max_tokens_per_step": MOST_TOKENS_A_FRAME,
        "whole_seconds": (lengths.whole - EDGE_FRAMES) * features.frame_shift_ms / 1000,
        "piece_seconds": lengths.piece * features.frame_shift_ms / 1000,
    }


def vocabulary_lines(tokenizer: Tokenizer) -> str:
    """What each token writes, and its id. As in sentencepiece, ▁ is a space and <0xE4> a lone byte."""
    special = tokenizer.vocabulary
    texts = dict(enumerate(token_texts(tokenizer))) | {
        special.start: "",
        special.end: "",
        special.blank: BLANK,
    }
    spaced = (re.sub(r"\s", WORD_START, text) for text in texts.values())
    pieces = (re.sub("[\udc80-\udcff]", lambda x: f"<0x{ord(x[0]) & 0xFF:02X}>", text) for text in spaced)
    return "".join(f"{piece} {index}\n" for index, piece in enumerate(pieces))


def _save(graph: EncoderGraph | JointGraph, path: Path) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about torch's own workings
            program = torch.onnx.export(
                graph.eval(),
                graph.example(),
                input_names=graph.input_names,
                output_names=graph.output_names,
                dynamic_shapes=graph.free_axes,
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise _unsuited("torch cannot turn it into a graph", error.__cause__ or error) from None
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # its stack traces have this machine's paths
    program.save(path)


def _unsuited(problem: str, cause: BaseException) -> UserError:
    first_line = str(cause).strip().partition("\n")[0]
    return UserError(
        f"{problem} ({first_line[:300]}); a part of your own must pass "
        "`asrtool.models.laws.check_export`, and use only operators that ONNX has"
    )


def score_clips(system: System, folder: Path, clips: Sequence[Tensor]) -> list[Tensor]:
    """As `check.score_clips`, but from the files in `folder`, and in one batch."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # its errors are raised too
    if not _suits_onnx_asr(system):
        signal, lengths = pad(clips)
    else:
        frames, lengths = pad([compute_features(clip, audio_features(system)) for clip in clips])
        signal = frames.mT
    try:
        exported = Transcriber(folder, options)
        rows = exported.encode(signal.numpy(), lengths.numpy())
    except Exception as error:  # the library's errors share no narrower base
        if is_out_of_memory(error):
            raise
        raise _unsuited("ONNX Runtime cannot run its graph", error) from None
    if not (head := system.model.transducer):
        return list(map(torch.from_numpy, rows))
    size, scores = head.vocabulary.size, []
    classes = [*range(size), *(size + duration for duration in sorted(head.durations))]
    for row in rows:
        states, steps = exported.start(), []
        for frame, token in zip(row, [exported.blank, *forced_tokens(system.model, len(row))], strict=False):
            step, states = exported.step(frame, token, states)
            steps.append(torch.from_numpy(step[classes]))
        scores.append(torch.stack(steps))
    return scores
