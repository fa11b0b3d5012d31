# English. Features, tokens and model come from `init`; its text is lower case, without punctuation.
init: nvidia/parakeet-ctc-0.6b
train:
  epochs: 5
  batch_seconds: 60
  # The lower half knows sounds, which a small corpus cannot teach it better.
  freeze: [subsampler, encoder.input, "encoder.blocks.[0-9]", "encoder.blocks.1[01]"]
  optimizer: {kind: adamw, lr: 5e-5}
  schedule: {kind: cosine, warmup: 0.1}
  average: 1
