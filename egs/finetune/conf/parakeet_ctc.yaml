# English. Features, tokens and model come from `init`; its text is lower case, without punctuation.
init: nvidia/parakeet-ctc-0.6b
augment:
  specaugment: {frequency_masks: 2, frequency_width: 0.15, time_masks: 2, time_width: 0.05}
train:
  epochs: 5
  batch_seconds: 30
  lora: {rank: 16, alpha: 32}
  optimizer: {kind: adamw, lr: 2e-4}
  schedule: {kind: cosine, warmup: 0.1}
  clip: 1
  select_by: dev_error
  average: 1
  source_share: 0.5
by_corpus:
  hours > 2: {train.accumulate: 4, train.source_share: 0.2}
  # Enough to train the weights themselves. Batch norms keep their statistics.
  hours > 20: {train.lora: null, train.freeze: [subsampler, "*.inner.norm"], train.optimizer.lr: 2.0e-5}
