# Jasper 5x3 (Li et al. 2019). 10x5 is repeats: 2, units: 5.
features: {kind: fbank, bins: 64}
tokens: {kind: char}
augment:
  speeds: [0.9, 1.0, 1.1]
model:
  subsampler: {kind: none}
  encoder:
    kind: jasper
    repeats: 1
    units: 3
    kernels: [11, 13, 17, 21, 25]
    channels: [256, 384, 512, 640, 768]
    dropout: 0.2
  ctc: {}
train:
  epochs: 50
  batch_seconds: 400
  accumulate: 1
  optimizer: {kind: adamw, lr: 1e-3, options: {betas: [0.9, 0.98]}}
  schedule: {kind: cosine, warmup: 0.1}
  average: 10
