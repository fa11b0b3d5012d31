"""Multi-head attention, and the fourteen attentions of recurrent decoders."""

from asrtool.attention.multihead import MultiHeadAttention, RelativeSelfAttention, SelfAttention
from asrtool.attention.recurrent import ATTENTION_KINDS, Attention, RecurrentAttention, build_attention

__all__ = [
    "ATTENTION_KINDS",
    "Attention",
    "MultiHeadAttention",
    "RecurrentAttention",
    "RelativeSelfAttention",
    "SelfAttention",
    "build_attention",
]
