# For about 1 to 20 hours of speech: a small CTC model with few subwords, which a CPU can train.
# With more, use --config conf/conformer.yaml. For Chinese, Japanese or Korean, use --set tokens.kind=char.
features: {kind: fbank, bins: 40}
tokens: {kind: unigram, size: 200}
augment:
  speeds: [0.9, 1.0, 1.1]
  specaugment: {frequency_masks: 2, frequency_width: 0.2, time_masks: 3, time_width: 0.05}
model:
  normalize: utterance_mean
  subsampler: {kind: conv2d, channels: [16, 32]}
  encoder: {kind: conformer, layers: 6, dim: 128, heads: 4, feed_forward: 384, kernel: 15, conv_norm: layer, dropout: 0.1}
  ctc: {}
train:
  epochs: 30
  batch_seconds: 60
  optimizer: {kind: muon, lr: 5e-3, weight_decay: 0.1}
  schedule: {kind: linear, warmup: 0.05}
  select_by: last
  average: 1
