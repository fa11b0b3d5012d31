"""Tokens, spelling and normalisation. No torch."""
