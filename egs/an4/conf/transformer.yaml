# The Speech Transformer, with the `vgg` extractor and joint CTC. Small enough for a CPU.
features: {kind: fbank, bins: 40}
tokens: {kind: word}
augment:
  speeds: [0.85, 0.92, 1.0, 1.08, 1.15]
  specaugment: {frequency_masks: 2, frequency_width: 0.2, time_masks: 3, time_width: 0.05}
model:
  normalize: utterance_mean
  subsampler: {kind: vgg, channels: [8, 16]}
  encoder: {kind: transformer, layers: 4, dim: 96, heads: 2, feed_forward: 256, dropout: 0.1}
  decoder: {kind: transformer, layers: 1, dim: 96, heads: 2, feed_forward: 192, dropout: 0.1}
  ctc: {weight: 0.5}
train:
  epochs: 10
  batch_seconds: 40
  optimizer: {kind: muon, lr: 5e-3, weight_decay: 0.1}
  schedule: {kind: linear, warmup: 0.05}
  select_by: last
  average: 1
