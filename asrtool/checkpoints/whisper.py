"""OpenAI's Whisper in Hugging Face's format, on the Transformer encoder and decoder."""

from pathlib import Path

from asrtool.checkpoints.model_dir import System, SystemConfig, assemble
from asrtool.checkpoints.translate import Renaming, needing_keys, read_feature_extractor, read_json, require
from asrtool.checkpoints.whisper_tokens import language_code, read_tokenizer
from asrtool.config import Settings, parse_config
from asrtool.errors import UserError
from asrtool.text.imported_tokens import ImportedTokenizer
from asrtool.text.tokens import ImportedConfig

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "out_proj")
MULTILINGUAL_SIZE = 51865  # the English models have one token fewer, though their tokenizer lists languages


def load(directory: Path) -> System:
    source, path = read_json(directory / "config.json"), directory / "generation_config.json"
    require(source, f"{directory}: ", scale_embedding=False, tie_word_embeddings=True)
    # Before transformers had that file, it kept the tokens to suppress in the config.
    suppressed = {key: value for key, value in source.items() if key.endswith("suppress_tokens")}
    generation = read_json(path) if path.exists() else suppressed
    with needing_keys(directory):
        front = read_feature_extractor(directory)
        require(front, f"{directory}: ", sampling_rate=16000, n_fft=400, hop_length=160, dither=0)
        start, end = source["decoder_start_token_id"], source["eos_token_id"]
        tokens = ImportedConfig(blank=start, start=start, end=end, leading_space=True)
        tokenizer = ImportedTokenizer(tokens, read_tokenizer(directory, source["vocab_size"]))
        controls = {piece.strip("<|>"): index for index, piece in enumerate(tokenizer.pieces[start:], start)}
        decode = _language_and_task(generation, controls)
        prompt = _prompt(source, generation, controls, decode.get("task") == "translate")
        if not prompt["languages"]:
            decode = {}
        elif (language := decode.get("language")) and language not in prompt["languages"]:
            raise UserError(f"{path}: the model has no language '{language}'; correct it, or remove it")
        settings = model_settings(source, prompt, decode) | {"tokens": tokens.settings()}
        config = parse_config(SystemConfig, settings, str(directory))
        weights = Renaming.of_folder(directory)
        weights.theirs.pop("proj_out.weight", None)  # a second copy of the tied embedding
        rename(weights, source)
    return assemble(config, tokenizer, weights.finish(directory), directory)


def _language_and_task(generation: Settings, controls: dict[str, int]) -> Settings:
    """The checkpoint's defaults. Older ones give them as tokens that are forced at places 1 and 2."""
    names = {index: name for name, index in controls.items()}
    forced = {place: names.get(token) for place, token in generation.get("forced_decoder_ids") or ()}
    language, task = generation.get("language") or forced.get(1), generation.get("task") or forced.get(2)
    named = {"language": language_code(language)} if isinstance(language, str) else {}
    return named | ({"task": task} if task == "translate" else {})


def _prompt(source: Settings, generation: Settings, controls: dict[str, int], translates: bool) -> Settings:
    """`controls` are the ids of the tokens from the start token on, by their bare names."""
    no_timestamps, layers = controls["notimestamps"], source["decoder_layers"]
    heads = generation.get("alignment_heads") or []
    prompt = {
        "languages": {},
        "task": [no_timestamps],
        "previous": controls.get("startofprev"),
        "timestamps": controls.get("0.00"),
        "never": generation.get("suppress_tokens") or [],
        "never_first": generation.get("begin_suppress_tokens") or [],
        "never_from": source["eos_token_id"] + 1,  # languages, tasks and times
        "no_speech": no_timestamps - 1,
        # Some distilled models list their teacher's.
        "alignment_heads": heads if all(layer < layers for layer, _ in heads) else [],
    }
    if not generation.get("is_multilingual", source["vocab_size"] >= MULTILINGUAL_SIZE):
        return prompt
    first_task = controls.get("translate", controls["transcribe"])
    # Turbo and the distilled models have fewer decoder layers, which were trained only to transcribe.
    translates = translates or layers >= source["encoder_layers"]
    return prompt | {
        "languages": {
            name: n for name, n in controls.items() if source["decoder_start_token_id"] < n < first_task
        },
        "task": [controls["transcribe"], no_timestamps],
        "translate": controls.get("translate") if translates else None,
    }


def model_settings(source: Settings, prompt: Settings, decode: Settings) -> Settings:
    def stack(side: str, positions: int) -> Settings:
        return {
            "kind": "transformer",
            "layers": source[f"{side}_layers"],
            "dim": source["d_model"],
            "heads": source[f"{side}_attention_heads"],
            "feed_forward": source[f"{side}_ffn_dim"],
            "activation": source["activation_function"],
            "dropout": source["dropout"],
            "positions": positions,
        }

    decoder = stack("decoder", source["max_target_positions"]) | {
        "tied": True,
        "scale_embedding": False,
        "label_smoothing": 0,
        "max_tokens": source["max_target_positions"] - 4,  # the start and the prompt take the rest
        "prompt": prompt,
    }
    frames = source["max_source_positions"]
    return {
        "features": {"kind": "logmel", "style": "whisper", "bins": source["num_mel_bins"], "fft": 400},
        "model": {
            "normalize": "none",
            "subsampler": {"kind": "whisper", "dim": source["d_model"], "window": 2 * frames},
            "encoder": stack("encoder", frames) | {"input": "none"},
            "decoder": decoder,
        },
        # By their sum, hypotheses that end after the first clause win.
        "decode": {"beam": 5, "per_token": True, "batch_seconds": 240} | decode,
    }


def rename(weights: Renaming, source: Settings) -> None:
    weights.layer("subsampler.first", "model.encoder.conv1")
    weights.layer("subsampler.second", "model.encoder.conv2")
    weights.module("decoder.embedding", "model.decoder.embed_tokens")
    for side in ("encoder", "decoder"):
        weights.module(f"{side}.positions.table", f"model.{side}.embed_positions")
        weights.module(f"{side}.norm", f"model.{side}.layer_norm")
        attentions = {"self_attention": "self_attn"} | (
            {"cross_attention": "encoder_attn"} if side == "decoder" else {}
        )
        for index in range(source[f"{side}_layers"]):
            block, layer = f"{side}.blocks.{index}", f"model.{side}.layers.{index}"
            for ours, theirs in attentions.items():
                weights.module(f"{block}.{ours}.norm", f"{layer}.{theirs}_layer_norm")
                weights.attention(f"{block}.{ours}.inner", f"{layer}.{theirs}", PROJECTIONS)
            weights.feed_forward(
                f"{block}.feed_forward", f"{layer}.final_layer_norm", f"{layer}.fc1", f"{layer}.fc2"
            )
