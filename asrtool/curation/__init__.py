"""Building and cleaning a corpus with a model's help."""
