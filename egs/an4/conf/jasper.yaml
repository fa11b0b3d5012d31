# Jasper with three blocks of two units. Small enough for a CPU.
features: {kind: fbank, bins: 40}
tokens: {kind: word}
augment:
  speeds: [0.85, 0.92, 1.0, 1.08, 1.15]
  specaugment: {frequency_masks: 2, frequency_width: 0.2, time_masks: 3, time_width: 0.05}
model:
  normalize: utterance_mean
  subsampler: {kind: none}
  encoder:
    kind: jasper
    units: 2
    kernels: [7, 9, 11]
    channels: [64, 64, 64]
    prologue_channels: 64
    epilogue_kernel: 13
    epilogue_channels: [96, 128]
    dropout: 0.1
  ctc: {}
train:
  epochs: 10
  batch_seconds: 40
  optimizer: {kind: muon, lr: 5e-3, weight_decay: 0.1}
  schedule: {kind: linear, warmup: 0.05}
  select_by: last
  average: 1
