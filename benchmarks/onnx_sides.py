"""ONNX Runtime's side of the jobs in pretrained_jobs.py: transformers' model, exported and put into int8.

    python onnx_sides.py export MODEL FOLDER
    python onnx_sides.py features MODEL FOLDER AUDIO...
    python onnx_sides.py decode FOLDER AUDIO...

Only the last is timed. It imports neither torch nor transformers, so its features are made beforehand, which
is in its favour. It takes one utterance at a time on each core, and pads nothing.
"""

import json
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import numpy as np
import onnxruntime
from harness import count_cores

MOST_SYMBOLS = 10  # from one frame of a transducer


def export(source, folder):
    import torch
    import transformers

    config = json.loads(Path(source, "config.json").read_text())
    is_tdt = config["model_type"] == "parakeet_tdt"
    kind = transformers.AutoModelForTDT if is_tdt else transformers.AutoModelForCTC
    model = kind.from_pretrained(source, dtype=torch.float32, attn_implementation="eager").requires_grad_(
        False
    )

    class Graph(torch.nn.Module):
        def __init__(self, function, *parts):
            super().__init__()
            self.forward, self.parts = function, torch.nn.ModuleList(parts)

    def as_linear(conv):
        """Only matrix products are put into int8."""
        linear = torch.nn.Linear(conv.in_channels, conv.out_channels, device="meta")
        linear.weight, linear.bias = torch.nn.Parameter(conv.weight[..., 0]), conv.bias
        return Graph(lambda x: linear(x.transpose(1, 2)).transpose(1, 2), linear)

    for name, module in list(model.named_modules()):
        if "pointwise_conv" in name:
            model.set_submodule(name, as_linear(module))
    # Granite's pairs of frames, in a form that can be exported at any length.
    torch.Tensor.unfold = lambda x, *_: torch.stack([x[:, :-1:2], x[:, 1::2]], -1)

    def encode(features):
        return (
            model.get_audio_features(features).pooler_output if is_tdt else model(features).logits.argmax(-1)
        )

    def predict(token, hidden, cell):
        output, state = model.decoder.lstm(model.decoder.embedding(token), (hidden, cell))
        return model.decoder.decoder_projector(output), *state

    features = _features(source, [np.zeros(21_000, np.float32)])[0]
    graphs = {"encoder": (encode, {"features": torch.from_numpy(features)})}
    if is_tdt:
        state = torch.zeros(2, config["num_decoder_layers"], 1, config["decoder_hidden_size"])
        graphs["predictor"] = predict, {"token": torch.tensor([[0]]), "hidden": state[0], "cell": state[1]}
        graphs["joint"] = lambda *pair: model.joint(*pair), {"label": state[0, :1], "frame": state[1, :1]}
    for name, (function, inputs) in reversed(graphs.items()):
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            arguments = Graph(function, model).eval(), tuple(inputs.values()), f"{scratch}/fp32.onnx"
            axes = {"features": {1: "frames"}} if name == "encoder" else None
            torch.onnx.export(*arguments, input_names=list(inputs), dynamic_axes=axes, dynamo=False)
            _quantize(Path(scratch), Path(folder, f"{name}.onnx"))
    for name in ("tokenizer.json", "config.json"):
        shutil.copyfile(Path(source, name), Path(folder, name))


def _quantize(scratch, path):
    """The graph is optimised and its weights are packed now, so that a session only maps them."""
    from onnxruntime.quantization import quantize_dynamic

    files = scratch / "fp32.onnx", scratch / "int8.onnx"
    quantize_dynamic(*files, ["MatMul", "LSTM"], per_channel=True, reduce_range=True)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", f"{path.name}.data"
    )
    options.add_session_config_entry("session.save_external_prepacked_constant_initializers", "1")
    onnxruntime.InferenceSession(files[1], options)


def _features(source, clips):
    import transformers

    extractor = transformers.AutoFeatureExtractor.from_pretrained(source)
    batches = (extractor(clip, sampling_rate=16000, return_tensors="pt") for clip in clips)
    return [batch.input_features[:, : batch.attention_mask.sum()].numpy() for batch in batches]


def features(source, folder, *paths):
    import soundfile

    clips = [soundfile.read(path, dtype="float32")[0] for path in paths]
    for path, matrix in zip(paths, _features(source, clips), strict=True):
        np.save(Path(folder, Path(path).stem), matrix)


def decode(folder, *paths):
    import tokenizers

    config = json.loads(Path(folder, "config.json").read_text())
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    workers, options = min(count_cores(), len(paths)), onnxruntime.SessionOptions()
    options.intra_op_num_threads = count_cores() // workers
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = {
        path.stem: onnxruntime.InferenceSession(path, options) for path in Path(folder).glob("*.onnx")
    }

    def transcribe(path):
        encoded = sessions["encoder"].run(None, {"features": np.load(f"{folder}/{Path(path).stem}.npy")})[0][
            0
        ]
        if "joint" in sessions:
            tokens = _greedy_tdt(encoded, sessions, config)
        else:
            tokens = [token for token, _ in groupby(encoded.tolist()) if token != config["pad_token_id"]]
        return tokenizer.decode(tokens)

    with ThreadPoolExecutor(workers) as pool:
        for path, text in zip(paths, pool.map(transcribe, paths), strict=True):
            print(Path(path).stem, *text.split())


def _greedy_tdt(frames, sessions, config):
    def predict(token, hidden, cell):
        return sessions["predictor"].run(None, {"token": np.array([[token]]), "hidden": hidden, "cell": cell})

    blank, size = config["blank_token_id"], config["vocab_size"]
    zeros = np.zeros((config["num_decoder_layers"], 1, config["decoder_hidden_size"]), np.float32)
    (label, *state), tokens, place, stayed = predict(blank, zeros, zeros), [], 0, 0
    while place < len(frames):
        logits = sessions["joint"].run(None, {"label": label, "frame": frames[None, None, place]})[0].ravel()
        token, duration = int(logits[:size].argmax()), config["durations"][logits[size:].argmax()]
        if token != blank:
            tokens.append(token)
            label, *state = predict(token, *state)
        step = duration or int(token == blank or stayed + 1 == MOST_SYMBOLS)
        place, stayed = place + step, 0 if step else stayed + 1
    return tokens


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
