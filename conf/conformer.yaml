# The medium Conformer (Gulati et al. 2020), with CTC and a Transformer decoder. As dim/layers/heads,
# the small one is 144/16/4 and the large one 512/17/8; feed_forward is four times dim.
features: {kind: fbank, bins: 80}
tokens: {kind: unigram, size: 5000}
augment:
  speeds: [0.9, 1.0, 1.1]
model:
  subsampler: {kind: conv2d, channels: [256, 256]}  # {kind: depthwise} is much cheaper
  encoder: {kind: conformer, layers: 16, dim: 256, heads: 4, feed_forward: 1024, kernel: 31, dropout: 0.1}
  decoder: {kind: transformer, layers: 6, dim: 256, heads: 4, feed_forward: 2048, dropout: 0.1}
  ctc: {weight: 0.3}
train:
  epochs: 70
  batch_seconds: 400
  accumulate: 2
  optimizer: {kind: adamw, lr: 1.5e-3, options: {betas: [0.9, 0.98]}}
  schedule: {kind: cosine, warmup: 0.1}
  average: 10
