# The RNN Transducer (Graves 2012) at KoSpeech's size. For a Conformer-Transducer, take the subsampler and
# encoder of conformer.yaml.
features: {kind: fbank, bins: 80}
tokens: {kind: unigram, size: 500}
augment:
  speeds: [0.9, 1.0, 1.1]
model:
  subsampler: {kind: none}
  encoder: {kind: rnn, cell: lstm, layers: 4, dim: 320, strides: [2, 2], dropout: 0.2}
  transducer:
    predictor: {kind: lstm, layers: 1, dim: 512}  # or {kind: stateless}
    joint_dim: 512
train:
  epochs: 40
  batch_seconds: 400
  accumulate: 1
  optimizer: {kind: adamw, lr: 1e-3, options: {betas: [0.9, 0.98]}}
  schedule: {kind: cosine, warmup: 0.1}
  average: 10
