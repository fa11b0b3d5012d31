"""Searches. They know scorers, not models."""
