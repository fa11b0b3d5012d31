# About 100 languages, and small enough for a CPU. For another language: --set decode.language=ko
init: openai/whisper-tiny
decode: {language: en}
augment:
  # Clips are joined to fill Whisper's 30 s window, so a mask in time must be a small share of it.
  specaugment: {frequency_masks: 2, frequency_width: 0.1, time_masks: 4, time_width: 0.01}
train:
  epochs: 3
  batch_seconds: 30
  max_seconds: 29.9
  lora: {rank: 16, alpha: 32}
  optimizer: {kind: adamw, lr: 5e-4}
  schedule: {kind: linear, warmup: 0.1}
  clip: 1
  select_by: dev_error
  average: 1
  source_share: 0.5
  attention_plots: 0
by_corpus:
  hours > 2: {train.batch_seconds: 120, train.source_share: 0.2}
  hours > 20: {train.lora: null, train.freeze: [decoder.embedding], train.optimizer.lr: 3.0e-5}
  characters > 150: {train.dev_unit: char} # Chinese, Japanese or Korean
