# conformer.yaml at its shorter setting, trained for live audio too: see docs/streaming.md.
features: {kind: fbank, bins: 40}
tokens: {kind: bpe, size: 200}
augment:
  speeds: [0.9, 1.0, 1.1]
  splice: {excerpt_seconds: 4}
  specaugment:
    frequency_masks: 2
    frequency_width: 0.2
    time_masks: 0
    time_warp: 0.15
    frequency_warp: 0.06
    colouring: 0.2
    mixing: 0.3
model:
  normalize: level
  subsampler: {kind: conv2d, channels: [32, 32], extra: 1}
  encoder:
    kind: conformer
    layers: 8
    dim: 144
    heads: 3
    feed_forward: 288
    kernel: 15
    conv_norm: layer
    streaming: {}
  ctc: {spelling: 0.3}
train:
  epochs: 15
  batch_seconds: 60
  optimizer: {kind: muon, lr: 4e-3, weight_decay: 0.1}
  schedule: {kind: linear, warmup: 0.02}
  phones: {lexicon: cmudict}
  select_by: last
  average: 1
lm: {words: true, order: 4, min_counts: [1, 1, 1, 2]}
decode: {beam: 200}
tune: true
