# Listen, Attend and Spell at KoSpeech's size, with a joint CTC head.
features: {kind: fbank, bins: 80}
tokens: {kind: unigram, size: 300}
augment:
  speeds: [0.9, 1.0, 1.1]
model:
  subsampler: {kind: vgg}
  encoder: {kind: rnn, cell: lstm, layers: 3, dim: 512, dropout: 0.3}
  decoder:
    kind: rnn
    layers: 2
    dim: 512
    dropout: 0.3
    sampling: 0.1
    attention: {kind: location, dim: 320, channels: 10, half_width: 100}
  ctc: {weight: 0.3}
train:
  epochs: 40
  batch_seconds: 400
  accumulate: 1
  optimizer: {kind: adamw, lr: 1e-3, options: {betas: [0.9, 0.98]}}
  schedule: {kind: cosine, warmup: 0.1}
  average: 10
