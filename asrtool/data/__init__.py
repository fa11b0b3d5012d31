"""Tables, data directories, audio, archives, tokens and batches. Nothing here imports torch."""
