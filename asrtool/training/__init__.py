"""`fit`, which trains every model; its speech and language-model tasks; optimisers and checkpoints."""
