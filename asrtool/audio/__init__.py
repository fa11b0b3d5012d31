"""Samples from files, containers and commands. No torch."""
