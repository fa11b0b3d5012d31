# Characters suit every language. For one with an alphabet, try tokens: {kind: unigram, size: 500}.
features: {kind: fbank, bins: 80}
tokens: {kind: char}
augment:
  speeds: [0.9, 1.0, 1.1]
model:
  subsampler: {kind: conv2d, channels: [256, 256]}
  encoder: {kind: conformer, layers: 12, dim: 256, heads: 4, feed_forward: 1024, kernel: 31, dropout: 0.1}
  decoder: {kind: transformer, layers: 6, dim: 256, heads: 4, feed_forward: 2048, dropout: 0.1}
  ctc: {weight: 0.3}
train:
  epochs: 50
  batch_seconds: 300
  optimizer: {kind: adamw, lr: 1e-3, options: {betas: [0.9, 0.98]}}
  schedule: {kind: cosine, warmup: 0.1}
  dev_unit: char
  average: 10
