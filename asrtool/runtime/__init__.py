"""Devices, precision and memory: every speed trick, as a transform of a plain model."""
