"""An ESPnet2 config.yaml in our terms. Every option is translated, known to be harmless, or refused."""

from typing import Any

from asrtool.attention.recurrent import ATTENTION_KINDS
from asrtool.checkpoints.translate import require
from asrtool.config import Settings
from asrtool.errors import UserError

# These change training or speed, but not what a trained model computes.
HARMLESS = {
    "positional_dropout_rate",
    "attention_dropout_rate",
    "self_attention_dropout_rate",
    "src_attention_dropout_rate",
    "stochastic_depth_rate",
    "layer_drop_rate",
    "gradient_checkpoint_layers",
    "interctc_layer_idx",
    "padding_idx",
    "positionwise_conv_kernel_size",
    "use_flash_attn",
    "use_sdpa",
}
_LAYERS = {
    "positionwise_layer_type": "linear",
    "interctc_use_conditioning": False,
    "concat_after": False,
    "qk_norm": False,
}
_RELATIVE = _LAYERS | {"zero_triu": False, "max_pos_emb_len": 5000, "pos_enc_layer_type": "rel_pos"}


class Options:
    """One `NAME_conf` section. An option that nobody takes is refused by `finish`."""

    def __init__(self, section: dict[str, Any] | None, where: str) -> None:
        self.left, self.where = dict(section or {}), f"{where}."

    def take(self, key: str, default: Any) -> Any:
        return self.left.pop(key, default)

    def choose(self, key: str, default: Any, meanings: dict[Any, Any]) -> Any:
        value = self.take(key, default)
        if value not in list(meanings):
            raise UserError(
                f"{self.where}{key} = {value} is not implemented; use {' or '.join(map(str, meanings))}"
            )
        return meanings[value]

    def finish(self, **defaults: Any) -> None:
        """`defaults` are the options that are implemented only at ESPnet's default."""
        require(self.left, self.where, **defaults)
        for key in sorted(self.left.keys() - defaults.keys() - HARMLESS):
            raise UserError(f"{self.where}{key} is not implemented")


def translate(source: dict[str, Any], origin: str) -> Settings:
    """The sections `features` and `model`."""
    require(source, f"{origin}: ", model="espnet", frontend="default", input_size=None)
    require(source, f"{origin}: ", preencoder=None, postencoder=None, speech_volume_normalize=None)
    top = Options(source, origin)
    top.where = f"{origin}: "

    def section(name: str) -> Options:
        return Options(source.get(f"{name}_conf"), f"{origin}: {name}_conf")

    model_conf = source.get("model_conf") or {}
    require(model_conf, f"{origin}: model_conf.", lang_token_id=-1, sym_sos="<sos/eos>", sym_eos="<sos/eos>")
    encoders = {"transformer": _transformer, "conformer": _conformer, "e_branchformer": _e_branchformer}
    encoder = top.choose("encoder", "rnn", encoders | {"rnn": _rnn, "vgg_rnn": _vgg_rnn})
    normalize = top.choose(
        "normalize",
        "utterance_mvn",
        {"utterance_mvn": _utterance_mvn, "global_mvn": _global_mvn, None: lambda _: "none"},
    )
    model = {"normalize": normalize(section("normalize")), "norm_eps": 1e-12, **encoder(section("encoder"))}
    if conditioning := model["encoder"].get("conditioning"):
        conditioning["classes"] = len(source["token_list"])

    version = str(source.get("version", "202205"))
    if model["normalize"] == "utterance" and version < "202205":
        raise UserError(
            f"{origin}: normalize_conf.norm_vars = true is not implemented for ESPnet {version}, which "
            "divided by the square root of the deviation"
        )

    ctc_weight = model_conf.get("ctc_weight", 0.5)
    if ctc_weight > 0:
        model["ctc"] = {"weight": ctc_weight}
    if ctc_weight < 1:
        decoder = top.choose("decoder", "rnn", {"transformer": _transformer_decoder, "rnn": _rnn_decoder})
        model["decoder"] = decoder(section("decoder")) | {"label_smoothing": model_conf.get("lsm_weight", 0)}
        if model["decoder"]["kind"] == "transformer":
            encoder_settings = model["encoder"]
            model["decoder"]["dim"] = encoder_settings.get("projection", encoder_settings["dim"])
    return {"features": _features(section("frontend")), "model": model}


def _features(options: Options) -> Settings:
    rate = options.take("fs", 16000)
    rate = int(float(rate[:-1]) * 1000) if str(rate).lower().endswith("k") else int(rate)
    fft = options.take("n_fft", 512)
    features = {
        "kind": "logmel",
        "sample_rate": rate,
        "fft": fft,
        "frame_length_ms": 1000 * (options.take("win_length", None) or fft) / rate,
        "frame_shift_ms": 1000 * options.take("hop_length", 128) / rate,
        "bins": options.take("n_mels", 80),
        "low_hz": options.take("fmin", None) or 0,
        "high_hz": options.take("fmax", None),
    }
    enhancement = options.take("frontend_conf", None) or {}
    require(enhancement, f"{options.where}frontend_conf.", use_wpe=False, use_beamformer=False)
    options.finish(window="hann", center=True, normalized=False, onesided=True, htk=False, apply_stft=True)
    return features


def _utterance_mvn(options: Options) -> str:
    kind = "utterance" if options.take("norm_vars", False) else "utterance_mean"
    options.finish(norm_means=True, eps=1e-20)
    return kind


def _global_mvn(options: Options) -> str:
    options.take("stats_file", None)  # the statistics are among the weights too
    options.finish(norm_means=True, norm_vars=True, eps=1e-20)
    return "global"


def _stack(options: Options, kind: str, layers: int = 6) -> Settings:
    return {
        "kind": kind,
        "layers": options.take("num_blocks", layers),
        "heads": options.take("attention_heads", 4),
        "feed_forward": options.take("linear_units", 2048),
        "dropout": options.take("dropout_rate", 0.1),
    }


def _subsampled(options: Options, encoder: Settings) -> Settings:
    dim = options.take("output_size", 256)
    strides = options.choose(
        "input_layer", "conv2d", {"conv2d": (2, 2), "conv2d6": (2, 3), "conv2d8": (2, 2, 2)}
    )
    return {
        "subsampler": {"kind": "conv2d", "channels": [dim] * len(strides), "last_stride": strides[-1]},
        "encoder": encoder | {"dim": dim},
    }


def _norm(options: Options) -> Settings:
    return {"norm": "pre" if options.take("normalize_before", True) else "post"}


def _transformer(options: Options) -> Settings:
    model = _subsampled(options, _stack(options, "transformer") | _norm(options) | {"input": "linear"})
    options.finish(**_LAYERS, pos_enc_layer_type="abs_pos")
    return model


def _macaron(options: Options, default_positions: str, encoder: Settings) -> Settings:
    positions = options.choose("rel_pos_type", default_positions, {"latest": "relative", "legacy": "legacy"})
    return _subsampled(options, encoder | {"positions": positions, "final_norm": True})


def _conformer(options: Options) -> Settings:
    encoder = _stack(options, "conformer") | {
        "kernel": options.take("cnn_module_kernel", 31),
        "macaron": options.take("macaron_style", False),
    }
    conditioned = options.take("interctc_layer_idx", [])
    if options.take("interctc_use_conditioning", False):
        encoder["conditioning"] = {"after": conditioned}
    model = _macaron(options, "legacy", encoder)
    options.finish(
        **_RELATIVE,
        selfattention_layer_type="rel_selfattn",
        activation_type="swish",
        normalize_before=True,
        use_cnn_module=True,
        ctc_trim=False,
    )
    return model


def _e_branchformer(options: Options) -> Settings:
    options.choose("use_ffn", False, {True: True})
    encoder = _stack(options, "e_branchformer", layers=12) | {
        "macaron": options.take("macaron_ffn", False),
        "gated_dim": options.take("cgmlp_linear_units", 2048),
        "kernel": options.take("cgmlp_conv_kernel", 31),
        "merge_kernel": options.take("merge_conv_kernel", 3),
    }
    model = _macaron(options, "latest", encoder)
    options.finish(
        **_RELATIVE,
        attention_layer_type="rel_selfattn",
        ffn_activation_type="swish",
        gate_activation="identity",
        use_linear_after_conv=False,
    )
    return model


def _rnn_layers(options: Options, strides: list[int]) -> Settings:
    each, layers = options.take("use_projection", True), options.take("num_layers", 4)
    if each and max(strides, default=1) > 2:
        raise UserError(f"{options.where}subsample = {strides} is not implemented; only 1 and 2 are")
    encoder = {
        "kind": "rnn",
        "cell": options.choose("rnn_type", "lstm", {"lstm": "lstm", "gru": "gru"}),
        "bidirectional": options.take("bidirectional", True),
        "layers": layers,
        "dim": options.take("hidden_size", 320),
        "projection": options.take("output_size", 320),
        "dropout": options.take("dropout", 0),
        "project_last_only": not each,
        "last_tanh": not each,
        "strides": strides[:layers] if each else [],
    }
    options.finish(in_channel=1)
    return encoder


def _rnn(options: Options) -> Settings:
    strides = list(options.take("subsample", (2, 2, 1, 1)) or ())
    return {"subsampler": {"kind": "none"}, "encoder": _rnn_layers(options, strides)}


def _vgg_rnn(options: Options) -> Settings:
    return {"subsampler": {"kind": "vgg", "batch_norm": False}, "encoder": _rnn_layers(options, [])}


def _transformer_decoder(options: Options) -> Settings:
    decoder = _stack(options, "transformer") | _norm(options)
    options.finish(**_LAYERS, input_layer="embed", use_output_layer=True)
    return decoder


def _rnn_decoder(options: Options) -> Settings:
    attention = Options(options.take("att_conf", None), f"{options.where}att_conf")
    kind = attention.choose("atype", "location", {name: name for name in ATTENTION_KINDS})
    sizes = {
        "dim": attention.take("adim", 320),
        "heads": attention.take("aheads", 4),
        "window": attention.take("awin", 5),
        "channels": attention.take("aconv_chans", 10),
        "half_width": attention.take("aconv_filts", 100),
    }
    for unused in ("han_type", "han_heads", "han_dim", "han_conv_chans", "han_conv_filts", "han_win"):
        attention.take(unused, None)
    attention.finish(num_att=1, num_encs=1, han_mode=False)
    decoder = {
        "kind": "rnn",
        "layers": options.take("num_layers", 1),
        "dim": options.take("hidden_size", 320),
        "dropout": options.take("dropout", 0),
        "sampling": options.take("sampling_probability", 0),
        "attention": {"kind": kind}
        | {key: n for key, n in sizes.items() if key in ATTENTION_KINDS[kind].model_fields},
    }
    options.take("context_residual", False)  # without it, the context's output weights are zeros
    options.finish(rnn_type="lstm", replace_sos=False, num_encs=1)
    return decoder
