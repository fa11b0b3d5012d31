"""The JSON files of a transformers folder, for each family. They are what the importers read.

Whatever transformers lets a model have is turned on, such as biases: training here may have used it.
"""

from typing import Any

from asrtool.checkpoints.model_dir import System
from asrtool.config import Settings
from asrtool.errors import UserError
from asrtool.export.check import audio_features
from asrtool.export.transformers_tokens import letter_vocabulary

Files = dict[str, Settings]  # by name
CONFIG, FRONT, GENERATION = "config.json", "preprocessor_config.json", "generation_config.json"
TOKENIZER, PROCESSOR, LETTERS = "tokenizer_config.json", "processor_config.json", "vocab.json"
MOST_TOKENS_A_FRAME = 10


def whisper_files(system: System) -> Files:
    config: Any = system.config
    model, vocabulary, pieces = config.model, system.tokenizer.vocabulary, system.tokenizer.pieces
    if not (model.decoder and (prompt := model.decoder.prompt)):
        raise UserError(
            "transformers' Whisper has Whisper's own tokens and decoder, and this model has others"
        )
    if not model.subsampler.window:
        raise UserError(
            "transformers pads Whisper's audio to 30 s, but this model has model.subsampler.window null"
        )
    sizes = {"layers": "layers", "attention_heads": "heads", "ffn_dim": "feed_forward"}
    ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), vocabulary.end)
    ids["decoder_start_token_id"] = vocabulary.start
    source = {
        "model_type": "whisper",
        "architectures": ["WhisperForConditionalGeneration"],
        **{
            f"{side}_{theirs}": getattr(getattr(model, side), ours)
            for side in ("encoder", "decoder")
            for theirs, ours in sizes.items()
        },
        "d_model": model.encoder.dim,
        "activation_function": model.encoder.activation,
        "dropout": model.encoder.dropout,
        "num_mel_bins": config.features.dim,
        "max_source_positions": model.encoder.positions,
        "max_target_positions": model.decoder.positions,
        "vocab_size": vocabulary.size,
    }
    generation = {
        "is_multilingual": bool(prompt.languages),
        "no_timestamps_token_id": prompt.task[-1],
        "prev_sot_token_id": prompt.previous,
        "suppress_tokens": prompt.never,
        "begin_suppress_tokens": prompt.never_first,
        "max_initial_timestamp_index": 50,
        "max_length": model.decoder.positions,
        "num_beams": 1 if config.decode.search == "greedy" else config.decode.beam,
    }
    if prompt.alignment_heads:
        generation["alignment_heads"] = prompt.alignment_heads
    if prompt.languages:
        tasks = {"transcribe": prompt.task[0], "translate": prompt.translate}
        generation |= {
            "lang_to_id": {pieces[index]: index for index in prompt.languages.values()},
            "task_to_id": {task: index for task, index in tasks.items() if index is not None},
            "language": config.decode.language,
            "task": config.decode.task,
        }
    front = _front(system, "Whisper") | {
        "feature_size": config.features.dim,
        "n_fft": config.features.fft_size,
        "hop_length": config.features.hop,
        "chunk_length": round(model.subsampler.window * config.features.frame_shift_ms / 1000),
    }
    tokenizer = dict.fromkeys(
        ("bos_token", "eos_token", "pad_token", "unk_token"), pieces[vocabulary.end]
    ) | {
        "tokenizer_class": "WhisperTokenizer",
        "additional_special_tokens": pieces[vocabulary.end : prompt.task[-1] + 1],
    }
    return {CONFIG: source | ids, GENERATION: generation | ids, FRONT: front, TOKENIZER: tokenizer}


def parakeet_files(system: System) -> Files:
    model: Any = system.config.model
    vocabulary, bins = system.tokenizer.vocabulary, system.config.features.dim
    encoder = _stack(system) | {
        "model_type": "parakeet_encoder",
        "num_key_value_heads": model.encoder.heads,
        "conv_kernel_size": model.encoder.kernel,
        "dropout": model.encoder.dropout,
        "num_mel_bins": bins,
        "subsampling_conv_channels": model.subsampler.width,
        "subsampling_factor": model.subsampler.factor,
        **dict.fromkeys(("attention_bias", "convolution_bias", "scale_input"), True),
    }
    head = "CTC" if not model.transducer else "TDT" if model.transducer.durations else "RNNT"
    source = {
        "model_type": f"parakeet_{head.lower()}",
        "architectures": [f"ParakeetFor{head}"],
        "encoder_config": encoder,
        "vocab_size": vocabulary.size,
        "pad_token_id": vocabulary.blank,
    }
    front = _log_mel_front(system, "Parakeet") | {"feature_size": bins, "preemphasis": 0.97}
    processor = {
        "processor_class": "ParakeetProcessor",
        "blank_token": system.tokenizer.pieces[vocabulary.blank],
        "decoder_type": head.lower(),
    }
    files: Files = {
        CONFIG: source,
        FRONT: front,
        PROCESSOR: processor,
        TOKENIZER: _parakeet_tokenizer(system),
    }
    if transducer := model.transducer:
        source |= {
            "blank_token_id": vocabulary.blank,
            "decoder_hidden_size": transducer.predictor.dim,
            "num_decoder_layers": len(
                getattr(system.model.get_submodule("transducer.predictor"), "cells", [0])
            ),
            "hidden_act": transducer.activation,
            "max_symbols_per_step": MOST_TOKENS_A_FRAME,
        }
        files[GENERATION] = {"decoder_start_token_id": vocabulary.blank, "pad_token_id": vocabulary.blank}
        if transducer.durations:
            source["durations"] = transducer.durations
            # The durations' scores follow those of the tokens.
            files[GENERATION]["suppress_tokens"] = [
                vocabulary.size + n for n in range(len(transducer.durations))
            ]
    return files


def granite_files(system: System) -> Files:
    ours: Any = system.config.model.encoder
    vocabulary, bins = system.tokenizer.vocabulary, system.config.features.dim
    if ours.conditioning and ours.conditioning.classes != vocabulary.size:
        raise UserError(
            f"transformers' Granite must keep its {ours.conditioning.classes} tokens, and this model has "
            f"{vocabulary.size}; use --to onnx"
        )
    encoder = _stack(system) | {
        "model_type": "granite_speech5_encoder",
        "conv_kernel_size": ours.kernel,
        "conv_expansion_factor": ours.expansion,
        "activation_dropout": ours.dropout,
        "context_size": ours.chunk,
        "max_position_embeddings": ours.chunk,
        "subsample_layers": [index for index, stride in enumerate(ours.strides) if stride == 2],
        "num_mel_bins": bins,
        "vocab_size": vocabulary.size,
    }
    source = {
        "model_type": "granite_speech5_ctc",
        "architectures": ["GraniteSpeech5ForCTC"],
        "encoder_config": encoder,
        "vocab_size": vocabulary.size,
        "pad_token_id": vocabulary.blank,
        "tie_word_embeddings": False,
    }
    front = _log_mel_front(system, "GraniteSpeech5") | {"num_mel_bins": bins}
    return {CONFIG: source, FRONT: front, TOKENIZER: _parakeet_tokenizer(system)}


def wav2vec2_family(system: System) -> str:
    """The two compute the same, but only HuBERT can do without this norm."""
    return "Wav2Vec2" if getattr(system.config.model.subsampler, "final_norm", True) else "Hubert"


def wav2vec2_files(system: System) -> Files:
    model: Any = system.config.model
    convolutions, vocabulary = model.subsampler, system.tokenizer.vocabulary
    family = wav2vec2_family(system)
    source = _stack(system) | {
        "model_type": family.lower(),
        "architectures": [f"{family}ForCTC"],
        "conv_dim": convolutions.channels,
        "conv_kernel": convolutions.kernels,
        "conv_stride": convolutions.strides,
        "conv_bias": True,
        "feat_extract_norm": "group" if convolutions.norm == "time" else "layer",
        "feat_proj_layer_norm": convolutions.final_norm,
        "do_stable_layer_norm": model.encoder.norm == "pre",
        "num_conv_pos_embeddings": model.encoder.position_kernel,
        "num_conv_pos_embedding_groups": model.encoder.position_groups,
        "hidden_dropout": model.encoder.dropout,
        "mask_time_prob": 0.0,  # masking needs a weight that the importer does not keep
        "vocab_size": vocabulary.size,
        "pad_token_id": vocabulary.blank,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    front = _front(system, "Wav2Vec2") | {
        "feature_size": 1,
        "do_normalize": convolutions.standardize,
        "return_attention_mask": True,
    }
    letters, tokenizer = letter_vocabulary(system.tokenizer)
    return {CONFIG: source, FRONT: front, LETTERS: letters, TOKENIZER: tokenizer}


def _stack(system: System) -> Settings:
    encoder: Any = system.config.model.encoder
    return {
        "hidden_size": encoder.dim,
        "num_hidden_layers": encoder.layers,
        "num_attention_heads": encoder.heads,
        "intermediate_size": encoder.feed_forward,
    }


def _front(system: System, family: str) -> Settings:
    return {
        "feature_extractor_type": f"{family}FeatureExtractor",
        "processor_class": f"{family}Processor",
        "sampling_rate": audio_features(system).sample_rate,
    }


def _log_mel_front(system: System, family: str) -> Settings:
    features = audio_features(system)
    sizes = {"n_fft": features.fft_size, "win_length": features.window, "hop_length": features.hop}
    return _front(system, family) | sizes


def _parakeet_tokenizer(system: System) -> Settings:
    blank = system.tokenizer.pieces[system.tokenizer.vocabulary.blank]
    return {"tokenizer_class": "ParakeetTokenizer", "pad_token": blank, "clean_up_tokenization_spaces": False}
