# Listen, Attend and Spell, with joint CTC. Small enough for a CPU.
features: {kind: fbank, bins: 40}
tokens: {kind: word}
augment:
  speeds: [0.85, 0.92, 1.0, 1.08, 1.15]
  specaugment: {frequency_masks: 2, frequency_width: 0.2, time_masks: 3, time_width: 0.05}
model:
  normalize: utterance_mean
  subsampler: {kind: conv2d, channels: [16, 32]}
  encoder: {kind: rnn, layers: 2, dim: 96, strides: [2], dropout: 0.2}
  decoder:
    kind: rnn
    layers: 1
    dim: 96
    dropout: 0.2
    attention: {kind: location, dim: 64, channels: 10, half_width: 15}
  ctc: {weight: 0.3}
train:
  epochs: 10
  batch_seconds: 40
  optimizer: {kind: muon, lr: 5e-3, weight_decay: 0.1}
  schedule: {kind: linear, warmup: 0.05}
  select_by: last
  average: 1
