# Deep Speech 2 (Amodei et al. 2016) at KoSpeech's size.
features: {kind: fbank, bins: 80}
tokens: {kind: char}
augment:
  speeds: [0.9, 1.0, 1.1]
model:
  subsampler: {kind: ds2}
  encoder: {kind: rnn, cell: gru, layers: 5, dim: 512, batch_norm: true, dropout: 0.1}
  ctc: {}
train:
  epochs: 40
  batch_seconds: 400
  accumulate: 1
  optimizer: {kind: adamw, lr: 1e-3, options: {betas: [0.9, 0.98]}}
  schedule: {kind: cosine, warmup: 0.1}
  average: 10
