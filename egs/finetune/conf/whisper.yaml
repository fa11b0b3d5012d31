# Small enough for a CPU. For another language: --set decode.language=ko
init: openai/whisper-tiny
model:
  # Whisper pads every clip to 30 s. Without that, short clips train and decode many times faster.
  subsampler: {window: null}
decode: {language: en}
augment:
  specaugment: {frequency_masks: 2, frequency_width: 0.15, time_masks: 2, time_width: 0.05}
train:
  epochs: 3
  batch_seconds: 40
  max_seconds: 29.9
  freeze: [decoder.embedding]
  optimizer: {kind: adamw, lr: 2e-4}
  schedule: {kind: linear, warmup: 0.1}
  average: 1
  attention_plots: 0
