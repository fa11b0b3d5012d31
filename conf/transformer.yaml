# The Speech Transformer at KoSpeech's size, with a joint CTC head.
features: {kind: fbank, bins: 80}
tokens: {kind: unigram, size: 5000}
augment:
  speeds: [0.9, 1.0, 1.1]
model:
  subsampler: {kind: vgg}  # or ds2
  encoder: {kind: transformer, layers: 12, dim: 512, heads: 8, feed_forward: 2048, dropout: 0.2, norm: pre}
  decoder:
    {kind: transformer, layers: 6, dim: 512, heads: 8, feed_forward: 2048, dropout: 0.2, norm: pre, max_tokens: 400}
  ctc: {weight: 0.3}
train:
  epochs: 70
  batch_seconds: 400
  accumulate: 2
  optimizer: {kind: adamw, lr: 1e-3, options: {betas: [0.9, 0.98]}}
  schedule: {kind: tri_stage, warmup: 0.1, hold: 0.3, final: 0.05}
  average: 10
