# English. Features, tokens and model come from `init`; its text is lower case, without punctuation.
init: nvidia/parakeet-ctc-0.6b
augment:
  specaugment: {frequency_masks: 2, frequency_width: 0.15, time_masks: 2, time_width: 0.05}
train:
  epochs: 5
  batch_seconds: 60
  # The lower half knows sounds, and batch norms their statistics, better than a small corpus can teach.
  freeze: [subsampler, encoder.input, "encoder.blocks.[0-9]", "encoder.blocks.1[01]", "*.inner.norm"]
  optimizer: {kind: adamw, lr: 2e-5}
  schedule: {kind: cosine, warmup: 0.1}
  average: 1
