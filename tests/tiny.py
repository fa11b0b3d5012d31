"""Tiny models with random weights, for the tests of laws."""

import torch

from asrtool.attention.recurrent import ATTENTION_KINDS
from asrtool.config import parse_config
from asrtool.models.laws import alone, perturb, random_frames  # noqa: F401
from asrtool.models.model import Model, ModelConfig
from asrtool.tensors import Padded
from asrtool.text.tokens import Vocabulary

BINS = 16
VOCABULARY = Vocabulary(size=5, blank=0, start=2, end=2)
LABELS = (1, 3, 4)


def attention_settings(kind):
    sizes = {"dim": 7, "heads": 3, "channels": 2, "half_width": 4, "window": 3, "max_shift": 2}
    return {"kind": kind} | {k: v for k, v in sizes.items() if k in ATTENTION_KINDS[kind].model_fields}


_STACK = {"layers": 2, "dim": 8, "heads": 2, "feed_forward": 12, "dropout": 0}
_RNN = {"kind": "rnn", "layers": 2, "dim": 6, "dropout": 0}
_WAVEFORM = {"kind": "waveform", "channels": [6, 5], "kernels": [10, 5], "strides": [8, 4]}
_CONDITIONED = _STACK | {"conditioning": {"after": [1], "classes": 5}}
SUBSAMPLERS = {
    "none": {"kind": "none"},
    "conv2d": {"kind": "conv2d", "channels": [3, 4]},
    "conv2d_extra": {"kind": "conv2d", "channels": [3, 4], "extra": 1},
    "depthwise4": {"kind": "depthwise", "width": 4},
    "depthwise8": {"kind": "depthwise", "width": 4, "factor": 8},
    "depthwise_causal": {"kind": "depthwise", "width": 4, "factor": 8, "causal": True},
    "vgg": {"kind": "vgg", "channels": [3, 4]},
    "vgg_plain": {"kind": "vgg", "channels": [3, 4], "batch_norm": False},
    "whisper": {"kind": "whisper", "dim": 6, "window": None},
    "whisper_window": {"kind": "whisper", "dim": 6, "window": 64},
    "conv2d6": {"kind": "conv2d", "channels": [3, 4], "last_stride": 3},
    "deltas": {"kind": "deltas"},
    "waveform": _WAVEFORM,
    "waveform_time_norm": _WAVEFORM | {"norm": "time"},
    "ds2": {"kind": "ds2", "channels": [2, 3]},
}
ENCODERS = {
    "transformer": {"kind": "transformer", **_STACK},
    "transformer_post": {"kind": "transformer", "norm": "post", **_STACK},
    "conformer": {"kind": "conformer", "kernel": 5, **_STACK},
    "conformer_layer_norm": {"kind": "conformer", "kernel": 5, "conv_norm": "layer", **_STACK},
    "conformer_legacy": {"kind": "conformer", "kernel": 5, "positions": "legacy", **_STACK},
    "e_branchformer": {"kind": "e_branchformer", "gated_dim": 12, "kernel": 5, "merge_kernel": 3, **_STACK},
    "conformer_conditioned": {"kind": "conformer", "kernel": 5, "macaron": False, **_CONDITIONED},
    "granite": {"kind": "granite", "chunk": 4, "kernel": 3, "strides": [2], **_CONDITIONED},
    "wav2vec2": {"kind": "wav2vec2", "position_kernel": 5, "position_groups": 2, **_STACK},
    "lstm": _RNN | {"projection": 5, "strides": [2, 3]},
    "gru": _RNN | {"cell": "gru", "batch_norm": True},
    "plain": _RNN | {"cell": "plain", "bidirectional": False},
    "jasper": {
        "kind": "jasper",
        "repeats": 2,
        "units": 2,
        "kernels": [3, 5],
        "channels": [6, 8],
        "prologue_channels": 5,
        "epilogue_channels": [6, 7],
        "dropout": 0,
    },
}
_CHUNKS = {"streaming": {"chunks": [3], "left": 4, "full_context": 0}}
ENCODERS |= {
    f"{name}_streaming": ENCODERS[name] | _CHUNKS for name in ("transformer", "conformer", "e_branchformer")
}
HEADS = {
    "ctc": {"ctc": {}},
    "transformer": {"decoder": {"kind": "transformer", **_STACK}},
    "transformer_post": {"decoder": {"kind": "transformer", "norm": "post", **_STACK}},
    **{
        f"transducer_{kind}": {
            "transducer": {"predictor": {"kind": kind, "dim": 6}, "joint_dim": 7, "dropout": 0}
        }
        for kind in ("lstm", "stateless")
    },
    **{
        f"rnn_{kind}": {"decoder": _RNN | {"attention": attention_settings(kind)}} for kind in ATTENTION_KINDS
    },
}


def tiny_model(*heads, subsampler="none", encoder="transformer", seed=0, **settings):
    settings |= {"subsampler": SUBSAMPLERS[subsampler], "encoder": ENCODERS[encoder]}
    for head in heads or ["ctc"]:
        settings |= HEADS[head]
    torch.manual_seed(seed)
    return perturb(Model(parse_config(ModelConfig, settings, "test"), BINS, VOCABULARY))


def targets_of(transcripts):
    longest = max(map(len, transcripts)) + 1
    rows = [[*tokens, *[LABELS[0]] * (longest - len(tokens))] for tokens in transcripts]
    return Padded(torch.tensor(rows), torch.tensor([len(tokens) for tokens in transcripts]))


def exact_scores(model, head, encoded, transcripts):
    """Teacher-forced log-probabilities of several transcripts of one utterance."""
    count = len(transcripts)
    repeated = Padded(encoded.values.expand(count, -1, -1), encoded.lengths.expand(count))
    options = {"smooth": False} if head == "decoder" else {}
    return -getattr(model, head).loss(repeated, targets_of(transcripts), **options)
