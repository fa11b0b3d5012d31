# For up to about 10 hours of speech: a small CTC model with few subwords, which a CPU can train.
# With more, use --config conf/conformer.yaml. `by_corpus`, at the end, fits these settings to your data.
features: {kind: fbank, bins: 40}
tokens: {kind: bpe, size: 200}
augment:
  speeds: [0.9, 1.0, 1.1]
  splice: {}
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
  encoder: {kind: conformer, layers: 6, dim: 128, heads: 2, feed_forward: 256, kernel: 15, conv_norm: layer}
  ctc: {spelling: 0.3}
train:
  epochs: 30
  batch_seconds: 40
  optimizer: {kind: muon, lr: 5e-3, weight_decay: 0.1}
  schedule: {kind: linear, warmup: 0.05}
  select_by: last
  average: 1
lm: {}
tune: true
by_corpus:
  sample_rate < 16000: {features.sample_rate: 8000}
  characters > 150: {tokens: {kind: char}, train.dev_unit: char} # Chinese, Japanese or Korean
  words > 1000 and characters <= 150: {lm.words: true} # an open vocabulary
  hours > 3: # as in egs/mini_librispeech
    augment.splice.excerpt_seconds: 4
    model.encoder.layers: 8
    model.encoder.dim: 144
    model.encoder.heads: 3
    model.encoder.feed_forward: 288
    train.batch_seconds: 60
    train.optimizer.lr: 4e-3
    train.schedule.warmup: 0.02
    train.epochs: 15
