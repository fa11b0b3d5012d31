"""Multi-head attention, and the attentions of recurrent decoders."""
