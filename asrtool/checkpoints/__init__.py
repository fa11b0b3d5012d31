"""The model directory, and other toolkits' checkpoints as our own models."""
