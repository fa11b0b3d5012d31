"""An ESPnet2 experiment directory: config.yaml beside .pth checkpoints. Or its published form."""

import logging
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from asrtool.checkpoints.espnet_config import translate
from asrtool.checkpoints.model_dir import CONFIG, System, SystemConfig, assemble
from asrtool.checkpoints.translate import Renaming, needing_keys, read_pickled_weights, require
from asrtool.config import Settings, parse_config, read_yaml
from asrtool.errors import UserError, name_some
from asrtool.models.conformer import ConformerConfig, MacaronConfig
from asrtool.models.layers import AttentionStackConfig
from asrtool.models.model import ModelConfig
from asrtool.models.rnn_decoder import RnnDecoderConfig
from asrtool.models.rnn_encoder import RnnEncoderConfig
from asrtool.models.subsamplers import ConvConfig
from asrtool.models.transformer import TransformerDecoderConfig
from asrtool.text.tokens import RESERVED, Tokenizer, UnitConfig, UnitTokenizer

log = logging.getLogger(__name__)

META = "meta.yaml"
# ESPnet's recipes decode the average of the best epochs.
CHECKPOINTS = ("valid.acc.ave.pth", "valid.*.ave*.pth", "valid.*.best.pth", "*.pth")
TOKEN_WEIGHTS = {"decoder.embedding.weight"} | {
    f"{head}.classifier.{part}" for head in ("ctc", "decoder") for part in ("weight", "bias")
}
PROJECTIONS = ("linear_q", "linear_k", "linear_v", "linear_out")
RNN_PARTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def load(path: Path) -> System:
    checkpoint, origin = choose_files(path)
    log.info("using ESPnet's %s", checkpoint)
    source = read_yaml(origin)
    with needing_keys(checkpoint):
        tokens, tokenizer, order = _tokens(source, str(origin))
        config = parse_config(SystemConfig, translate(source, str(origin)) | {"tokens": tokens}, str(origin))
        contents = read_pickled_weights(checkpoint)
        weights = Renaming({name: x.float() for name, x in contents.get("model", contents).items()})
        _rename(weights, config)
    for name in weights.ours.keys() & TOKEN_WEIGHTS:
        if len(weights.ours[name]) != len(order):
            raise UserError(f"{checkpoint}: its weights are not for the {len(order)} tokens of {origin}")
        weights.ours[name] = weights.ours[name][order]
    return assemble(config, tokenizer, weights.finish(checkpoint), checkpoint)


def choose_files(path: Path) -> tuple[Path, Path]:
    """The checkpoint and the config of a published folder, of an experiment directory or of a checkpoint."""
    if (path / META).is_file():
        match read_yaml(path / META):
            case {"files": {"asr_model_file": str(weights)}, "yaml_files": {"asr_train_config": str(config)}}:
                return path / weights, path / config
        raise UserError(
            f"{path / META}: it names no asr_model_file and its config; give an ESPnet2 ASR model"
        )
    checkpoint = _choose_checkpoint(path) if path.is_dir() else path
    return checkpoint, checkpoint.with_name(CONFIG)


def _choose_checkpoint(directory: Path) -> Path:
    found = next(filter(None, (sorted(directory.glob(pattern)) for pattern in CHECKPOINTS)))
    if len({path.resolve() for path in found}) > 1:
        raise UserError(
            f"{directory}: name the checkpoint to use, one of {name_some([str(p) for p in found])}"
        )
    return found[0]


def _tokens(source: dict[str, Any], origin: str) -> tuple[Settings, Tokenizer, list[int]]:
    """The tokens' settings and tokenizer, and ESPnet's id of each of ours: its end token is the last."""
    listed = [str(token) for token in source["token_list"]]
    if len(listed) < len(RESERVED) or (*listed[:2], listed[-1]) != RESERVED:
        raise UserError(f"{origin}: only a token_list of <blank>, <unk>, ..., <sos/eos> is implemented")
    order = [0, 1, len(listed) - 1, *range(2, len(listed) - 1)]
    pieces, kind = [listed[index] for index in order], source["token_type"]
    if kind == "bpe":
        from asrtool.text.imported_tokens import tokenizer_of_pieces

        config, tokenizer = tokenizer_of_pieces(pieces)
        return config.settings(), tokenizer, order
    if kind != "word":
        require(source, f"{origin}: ", token_type="char")
    symbols = [piece for piece in pieces[len(RESERVED) :] if len(piece) > 1 and piece != "<space>"]
    units = UnitConfig(kind=kind, symbols=tuple(symbols) if kind == "char" else ())
    return units.settings(), UnitTokenizer(units, pieces), order


def _rename(weights: Renaming, config: SystemConfig) -> None:
    model = config.model
    weights.theirs.pop("frontend.logmel.melmat", None)  # it follows from the options
    if model.normalize == "global":
        weights.tensor("normalizer.mean", "normalize.mean")
        weights.tensor("normalizer.deviation", "normalize.std")
    elif model.normalize == "utterance_mean":
        bins = config.features.dim
        weights.ours |= {"normalizer.mean": torch.zeros(bins), "normalizer.deviation": torch.ones(bins)}
    if isinstance(model.encoder, RnnEncoderConfig):
        _rename_rnn_encoder(weights, model)
    else:
        _rename_attention_encoder(weights, model)
    if model.ctc:
        weights.layer("ctc.classifier", "ctc.ctc_lo")
    if isinstance(model.encoder, ConformerConfig) and model.encoder.conditioning:
        weights.layer("encoder.conditioning.output", "encoder.conditioning_layer")
        for part in ("weight", "bias"):
            weights.ours[f"encoder.conditioning.classifier.{part}"] = weights.ours[f"ctc.classifier.{part}"]
    if model.decoder is None:
        # Older versions keep a decoder that CTC-only training never touched.
        weights.theirs = {name: x for name, x in weights.theirs.items() if not name.startswith("decoder.")}
    elif isinstance(model.decoder, RnnDecoderConfig):
        _rename_rnn_decoder(weights, model.decoder)
    elif isinstance(model.decoder, TransformerDecoderConfig):
        weights.module("decoder.embedding", "decoder.embed.0")
        weights.layer("decoder.classifier", "decoder.output_layer")
        for index in range(model.decoder.layers):
            _rename_transformer_block(weights, f"decoder.blocks.{index}", f"decoder.decoders.{index}")
    for side in ("encoder", "decoder"):
        if f"{side}.after_norm.weight" in weights.theirs:
            weights.module(f"{side}.norm", f"{side}.after_norm")


def _rename_attention_encoder(weights: Renaming, model: ModelConfig) -> None:
    encoder = model.encoder
    assert isinstance(model.subsampler, ConvConfig) and isinstance(encoder, AttentionStackConfig)
    for index in range(len(model.subsampler.channels)):
        weights.layer(f"subsampler.stages.{index}.conv", f"encoder.embed.conv.{2 * index}")
    ours = "encoder.input.0" if encoder.kind == "transformer" else "encoder.input"
    older = "encoder.embed.out.0.weight" in weights.theirs
    weights.layer(ours, "encoder.embed.out.0" if older else "encoder.embed.out")
    weights.channels_last(f"{ours}.weight", encoder.dim)
    if encoder.kind == "transformer":
        weights.scale(ours, encoder.dim**0.5)
    for index in range(encoder.layers):
        block, layer = f"encoder.blocks.{index}", f"encoder.encoders.{index}"
        if isinstance(encoder, MacaronConfig):
            _rename_macaron_block(weights, block, layer, encoder)
        else:
            _rename_transformer_block(weights, block, layer)


def _rename_feed_forward(weights: Renaming, ours: str, norm: str, network: str) -> None:
    weights.feed_forward(ours, norm, f"{network}.w_1", f"{network}.w_2")


def _rename_transformer_block(weights: Renaming, block: str, layer: str) -> None:
    attentions = [("self_attention", "self_attn"), ("cross_attention", "src_attn")]
    attentions = attentions[: 1 + block.startswith("decoder")]
    for number, (ours, theirs) in enumerate(attentions, 1):
        weights.module(f"{block}.{ours}.norm", f"{layer}.norm{number}")
        weights.attention(f"{block}.{ours}.inner", f"{layer}.{theirs}", PROJECTIONS)
    _rename_feed_forward(
        weights, f"{block}.feed_forward", f"{layer}.norm{len(attentions) + 1}", f"{layer}.feed_forward"
    )


def _rename_macaron_block(weights: Renaming, block: str, layer: str, encoder: MacaronConfig) -> None:
    for half, suffix in ({"after": ""} | ({"before": "_macaron"} if encoder.macaron else {})).items():
        _rename_feed_forward(
            weights, f"{block}.{half}", f"{layer}.norm_ff{suffix}", f"{layer}.feed_forward{suffix}"
        )
    weights.module(f"{block}.norm", f"{layer}.norm_final")
    mixer = f"{block}.mixer"
    if isinstance(encoder, ConformerConfig):
        attention = (f"{mixer}.attention.inner", f"{layer}.self_attn")
        weights.module(f"{mixer}.attention.norm", f"{layer}.norm_mha")
        weights.convolution_module(f"{mixer}.convolution", f"{layer}.norm_conv", f"{layer}.conv_module")
    else:
        attention = (f"{mixer}.attention", f"{layer}.attn")
        for ours, theirs in {
            "attention_norm": "norm_mha",
            "mlp_norm": "norm_mlp",
            "mlp.expand": "cgmlp.channel_proj1.0",
            "mlp.norm": "cgmlp.csgu.norm",
            "mlp.depthwise": "cgmlp.csgu.conv",
            "mlp.output": "cgmlp.channel_proj2",
            "depthwise": "depthwise_conv_fusion",
            "merge": "merge_proj",
        }.items():
            weights.module(f"{mixer}.{ours}", f"{layer}.{theirs}")
    weights.attention(*attention, PROJECTIONS)
    weights.relative_positions(*attention, ("linear_pos", "pos_bias_u", "pos_bias_v"))


def _rename_rnn_encoder(weights: Renaming, model: ModelConfig) -> None:
    encoder, vgg = model.encoder, model.subsampler.kind == "vgg"
    assert isinstance(encoder, RnnEncoderConfig)
    for index, name in enumerate(("1_1", "1_2", "2_1", "2_2") if vgg else ()):
        weights.layer(f"subsampler.stages.{index}.conv", f"encoder.enc.0.conv{name}")
    stack = f"encoder.enc.{int(vgg)}"
    directions = {"forwards": "", "backwards": "_reverse"} if encoder.bidirectional else {"forwards": ""}
    for index in range(encoder.layers):
        layer = f"encoder.layers.{index}"
        if encoder.project_last_only:
            network, depth = f"{stack}.nbrnn", index
        else:
            network, depth = f"{stack}.{'birnn' if encoder.bidirectional else 'rnn'}{index}", 0
            weights.layer(f"{layer}.projection.0", f"{stack}.bt{index}")
        for direction, suffix in directions.items():
            for part in RNN_PARTS:
                weights.tensor(f"{layer}.{direction}.{part}_l0", f"{network}.{part}_l{depth}{suffix}")
            if vgg and index == 0:
                weights.channels_last(f"{layer}.{direction}.weight_ih_l0", 128)
    if encoder.project_last_only:
        weights.layer(f"encoder.layers.{encoder.layers - 1}.projection.0", f"{stack}.l_last")


def _rename_rnn_decoder(weights: Renaming, decoder: RnnDecoderConfig) -> None:
    weights.module("decoder.embedding", "decoder.embed")
    for index in range(decoder.layers):
        for part in RNN_PARTS:
            weights.tensor(f"decoder.lstm.cells.{index}.{part}", f"decoder.decoder.{index}.{part}")
    weights.layer("decoder.classifier", "decoder.output")
    output, width = (
        weights.ours["decoder.classifier.weight"],
        weights.ours["decoder.lstm.cells.0.weight_ih"].size(1),
    )
    weights.ours["decoder.classifier.weight"] = F.pad(output, (0, width - output.size(1)))
    rename_attention(weights, "decoder.attention.", "decoder.att_list.0.", decoder.attention.kind)


def rename_attention(weights: Renaming, ours: str, theirs: str, kind: str) -> None:
    """ESPnet keeps a module for each head, and we join them."""

    def heads(module: str, part: str = "weight") -> list[Tensor]:
        names = [
            name for name in weights.theirs if name.startswith(f"{theirs}{module}.") and name.endswith(part)
        ]
        return [weights.theirs.pop(name) for name in names]

    filters = heads("loc_conv")
    taps = max((x.size(-1) for x in filters), default=0)
    key_bias, query_bias = heads("mlp_enc", "bias"), heads("mlp_dec", "bias") + heads("mlp_q", "bias")
    heads("gvec", "bias")  # it cancels in the softmax
    parts = {
        "score.key.weight": heads("mlp_enc") + heads("mlp_k"),
        "score.key.bias": key_bias if kind == "dot" else [],
        "score.query.weight": heads("mlp_dec") + heads("mlp_q"),
        "score.query.bias": query_bias or key_bias,
        "score.gain": heads("gvec"),
        "history.filters.conv.weight": [
            F.pad(x, [(taps - x.size(-1)) // 2] * 2).flatten(1, 2) for x in filters
        ],
        "history.projection": [x.T[None] for x in heads("mlp_att")],
        "history.projection.weight": heads("wvec"),
        "history.projection.bias": heads("wvec", "bias"),
        "history.cell.weight_ih": heads("att_lstm", "ih"),
        "history.cell.weight_hh": heads("att_lstm", "hh"),
        "reweighting.agent.weight": heads("mlp_ta"),
        "reweighting.agent.bias": heads("mlp_ta", "bias"),
        "value.weight": heads("mlp_v"),
        "output.weight": heads("mlp_o"),
    }
    weights.ours |= {ours + name: torch.cat(tensors) for name, tensors in parts.items() if tensors}
