"""Front ends, encoders and heads, and the one model that is made of them."""

from asrtool.models.build import build_model
from asrtool.models.decoder import Decoder, DecoderConfig
from asrtool.models.encoder import Encoder
from asrtool.models.model import Model, ModelConfig
from asrtool.tensors import Padded, pad

__all__ = ["Decoder", "DecoderConfig", "Encoder", "Model", "ModelConfig", "Padded", "build_model", "pad"]
