"""Store the files and outputs of tiny random ESPnet and transformers models in peer_outputs.json.gz.

Run `python -m tests.pretrained.make_peer_outputs` where ESPnet 202611, transformers 5.27 and torchaudio
are installed.
"""

import argparse
import contextlib
import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
import yaml
from espnet2.tasks.asr import ASRTask

from tests.pretrained.sources import TOKENS, WAVEFORM_SAMPLES, audio, weight

STACK = {"output_size": 8, "attention_heads": 2, "linear_units": 12, "num_blocks": 2}
TRANSFORMER = {
    "decoder": "transformer",
    "decoder_conf": {"attention_heads": 2, "linear_units": 12, "num_blocks": 2},
}
RNN = {"num_layers": 2, "hidden_size": 6, "output_size": 7}
ATTENTION = {"adim": 5, "aheads": 2, "aconv_chans": 3, "aconv_filts": 4}
CONFORMER = STACK | {"macaron_style": True, "cnn_module_kernel": 5}
ESPNET = {
    "transformer": {"encoder": "transformer", "encoder_conf": STACK, "normalize_conf": {"norm_vars": True}},
    "transformer_post": {
        "encoder": "transformer",
        "encoder_conf": STACK | {"normalize_before": False, "input_layer": "conv2d8"},
        "frontend_conf": {
            "fs": "16k",
            "n_fft": 400,
            "hop_length": 131,
            "n_mels": 23,
            "fmin": 80,
            "fmax": 7600,
        },
    },
    "conformer_legacy": {"encoder": "conformer", "encoder_conf": CONFORMER, "normalize": "global_mvn"},
    "conformer": {"encoder": "conformer", "encoder_conf": CONFORMER | {"rel_pos_type": "latest"}},
    "e_branchformer": {
        "encoder": "e_branchformer",
        "encoder_conf": STACK | {"use_ffn": True, "macaron_ffn": True, "cgmlp_linear_units": 12},
    },
    "conformer_plain": {
        "encoder": "conformer",
        "encoder_conf": CONFORMER | {"macaron_style": False, "input_layer": "conv2d6"},
    },
    "conformer_conditioned": {
        "encoder": "conformer",
        "encoder_conf": CONFORMER
        | {"num_blocks": 3, "interctc_layer_idx": [1, 2], "interctc_use_conditioning": True},
        "model_conf": {"interctc_weight": 0.5},
    },
    "e_branchformer_plain": {
        "encoder": "e_branchformer",
        "encoder_conf": STACK | {"use_ffn": True, "cgmlp_linear_units": 12},
    },
    "vgg_rnn": {
        "encoder": "vgg_rnn",
        "encoder_conf": RNN,
        "decoder": "rnn",
        "decoder_conf": {"hidden_size": 6, "num_layers": 2, "att_conf": ATTENTION},
    },
    "rnn": {
        "encoder": "rnn",
        "encoder_conf": RNN,
        "decoder": "rnn",
        "decoder_conf": {
            "hidden_size": 6,
            "context_residual": True,
            "att_conf": ATTENTION | {"atype": "multi_head_loc"},
        },
    },
    "gru": {
        "encoder": "rnn",
        "encoder_conf": RNN | {"rnn_type": "gru", "use_projection": False, "output_size": 8},
    },
}


def randomise(model, tied=()):
    state = model.state_dict()
    shapes = {n: list(x.shape) for n, x in state.items() if not n.endswith(("melmat", "tracked", *tied))}
    model.load_state_dict({name: weight(name, shape) for name, shape in shapes.items()}, strict=False)
    model.eval()
    return shapes


def espnet_case(changes):
    config = yaml.safe_load(yaml.safe_dump(ASRTask.get_default_config()))
    config |= {"token_list": ["<blank>", "<unk>", *"ABCDE", "<space>", "<sos/eos>"], "token_type": "char"}
    config |= (
        {"frontend_conf": {"n_mels": 18, "win_length": 400}, "normalize_conf": {}} | TRANSFORMER | changes
    )
    if config["normalize"] == "global_mvn":
        config["normalize_conf"] = {"stats_file": "stats.npz"}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        np.savez("stats.npz", count=1, sum=np.zeros(18), sum_square=np.ones(18))
        model = ASRTask.build_model(argparse.Namespace(**config))
    shapes, samples = randomise(model), torch.from_numpy(audio())[None]
    encoded, lengths = model.encode(samples, torch.tensor([samples.size(1)]))
    if isinstance(encoded, tuple):  # with the outputs of the layers that condition the rest
        encoded = encoded[0]
    inputs = torch.tensor([[model.sos, *TOKENS]])
    logits, _ = model.decoder(encoded, lengths, inputs, torch.tensor([inputs.size(1)]))
    outputs = {"ctc": model.ctc.log_softmax(encoded)[0], "decoder": logits[0].log_softmax(-1)}
    return {"files": {"config.yaml": config}, "shapes": shapes, "outputs": outputs}


def parakeet_case(head):
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
    sizes |= {"num_mel_bins": 16, "subsampling_conv_channels": 4, "num_key_value_heads": 2}
    front = transformers.ParakeetFeatureExtractor(feature_size=16)
    inputs = front(audio(), sampling_rate=16000, return_tensors="pt")
    if head != "CTC":
        sizes |= {"scale_input": False, "attention_bias": False, "convolution_bias": False}
        config = getattr(transformers, f"Parakeet{head}Config")(
            encoder_config=sizes, vocab_size=9, blank_token_id=8, decoder_hidden_size=6
        )
        model = getattr(transformers, f"ParakeetFor{head}")(config)
        shapes = randomise(model)
        outputs = {"joint": model(**inputs, decoder_input_ids=torch.tensor([[8, *TOKENS]])).logits[0]}
    else:
        config = transformers.ParakeetCTCConfig(encoder_config=sizes, vocab_size=9, pad_token_id=8)
        model = transformers.ParakeetForCTC(config)
        shapes = randomise(model)
        outputs = {"ctc": model(**inputs).logits[0].log_softmax(-1)}
    files = {"config.json": config.to_dict(), "preprocessor_config.json": front.to_dict()}
    return {"files": files, "shapes": shapes, "outputs": outputs}


def nemotron_case():
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
    sizes |= {"num_mel_bins": 16, "subsampling_conv_channels": 4, "num_key_value_heads": 2}
    sizes |= {"scale_input": False, "convolution_bias": False}
    sizes |= {"sliding_window": 3, "default_num_lookahead_tokens": 1}  # the clip has 8 frames
    config = transformers.NemotronAsrStreamingConfig(
        encoder_config=sizes, vocab_size=9, blank_token_id=8, decoder_hidden_size=6
    )
    model = transformers.NemotronAsrStreamingForRNNT(config)
    shapes, front = randomise(model), transformers.NemotronAsrStreamingFeatureExtractor(feature_size=16)
    inputs = front(audio(), sampling_rate=16000, return_tensors="pt")
    outputs = {"joint": model(**inputs, decoder_input_ids=torch.tensor([[8, *TOKENS]])).logits[0]}
    files = {"config.json": config.to_dict(), "processor_config.json": {"feature_extractor": front.to_dict()}}
    return {"files": files, "shapes": shapes, "outputs": outputs}


def granite_case():
    sizes = {"hidden_size": 8, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 12}
    sizes |= {"num_mel_bins": 16, "vocab_size": 9, "context_size": 5, "max_position_embeddings": 7}
    config = transformers.GraniteSpeech5CTCConfig(encoder_config=sizes, vocab_size=9, pad_token_id=0)
    model = transformers.GraniteSpeech5ForCTC(config)
    front = transformers.GraniteSpeech5FeatureExtractor(num_mel_bins=16)
    shapes = randomise(model, tied=["ctc_head.weight", "ctc_head.bias"])
    outputs = {
        "ctc": model(**front(audio(), sampling_rate=16000, return_tensors="pt")).logits[0].log_softmax(-1)
    }
    files = {"config.json": config.to_dict(), "processor_config.json": {"feature_extractor": front.to_dict()}}
    return {"files": files, "shapes": shapes, "outputs": outputs}


def wav2vec2_case(family, normalize=True, **changes):
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
    sizes |= {"conv_dim": [6] * 7, "num_conv_pos_embeddings": 6, "num_conv_pos_embedding_groups": 2}
    config = getattr(transformers, f"{family}Config")(**sizes | changes, vocab_size=9)
    model = getattr(transformers, f"{family}ForCTC")(config)
    shapes, front = randomise(model), transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize)
    inputs = front(audio(WAVEFORM_SAMPLES), sampling_rate=16000, return_tensors="pt")
    vocabulary = {token: index for index, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", *"|ABC'"])}
    files = {"config.json": config.to_dict(), "preprocessor_config.json": front.to_dict()}
    outputs = {"ctc": model(**inputs).logits[0].log_softmax(-1)}
    return {"files": files | {"vocab.json": vocabulary}, "shapes": shapes, "outputs": outputs}


def whisper_case():
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 12}
    config = transformers.WhisperConfig(
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 8),
        vocab_size=14,
        decoder_start_token_id=9,
        d_model=8,
        num_mel_bins=16,
        max_source_positions=100,
        max_target_positions=24,
    )
    front = transformers.WhisperFeatureExtractor(feature_size=16, chunk_length=2)
    model = transformers.WhisperForConditionalGeneration(config)
    shapes = randomise(model, tied=["proj_out.weight"])
    inputs = front(audio(), sampling_rate=16000, return_tensors="pt")
    outputs = {
        "decoder": model(**inputs, decoder_input_ids=torch.tensor([[9, *TOKENS]])).logits[0].log_softmax(-1)
    }
    generation = {
        "is_multilingual": True,
        "lang_to_id": {"<|en|>": 10, "<|ko|>": 11},
        "task_to_id": {"transcribe": 12},
        "no_timestamps_token_id": 13,
        "suppress_tokens": [2],
        "begin_suppress_tokens": [8],
    }
    files = {"config.json": config.to_dict(), "preprocessor_config.json": front.to_dict()}
    return {"files": files | {"generation_config.json": generation}, "shapes": shapes, "outputs": outputs}


@torch.no_grad()
def main():
    cases = {f"espnet_{name}": espnet_case(changes) for name, changes in ESPNET.items()}
    cases |= {
        **{f"parakeet_{head.lower()}": parakeet_case(head) for head in ("CTC", "TDT", "RNNT")},
        "nemotron": nemotron_case(),
        "granite": granite_case(),
        "wav2vec2": wav2vec2_case("Wav2Vec2"),
        "wav2vec2_xls_r": wav2vec2_case(
            "Wav2Vec2", feat_extract_norm="layer", do_stable_layer_norm=True, conv_bias=True
        ),
        "wav2vec2_hubert": wav2vec2_case(
            "Hubert", normalize=False, feat_proj_layer_norm=False, num_conv_pos_embeddings=5
        ),
        "whisper": whisper_case(),
    }
    text = json.dumps(cases, default=lambda tensor: tensor.double().round(decimals=5).tolist())
    Path(__file__).with_name("peer_outputs.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
