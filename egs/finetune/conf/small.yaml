# For a small model that asrtool or ESPnet trained, which is tuned whole: --init exp/conformer/model
augment:
  specaugment: {frequency_masks: 2, frequency_width: 0.15, time_masks: 2, time_width: 0.05}
train:
  epochs: 5
  batch_seconds: 40
  optimizer: {kind: adamw, lr: 1e-3}
  schedule: {kind: linear, warmup: 0.1}
  select_by: dev_error
  average: 1
  source_share: 0.3
by_corpus:
  hours > 2: {train.batch_seconds: 120}
  characters > 150: {train.dev_unit: char} # Chinese, Japanese or Korean
