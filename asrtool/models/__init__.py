"""A model is a subsampler, an encoder and any of three heads."""
