# 25 European languages. Its duration head cannot be trained, so the encoder gets a CTC head and new tokens.
init: nvidia/parakeet-tdt-0.6b-v3
tokens: {kind: unigram, size: 500}
model: {transducer: null, ctc: {}}
augment:
  specaugment: {frequency_masks: 2, frequency_width: 0.15, time_masks: 2, time_width: 0.05}
train:
  epochs: 10
  batch_seconds: 60
  freeze: [subsampler, encoder.input, "encoder.blocks.[0-9]", "encoder.blocks.1[01]", "*.inner.norm"]
  optimizer: {kind: adamw, lr: 5e-5, lr_factors: {ctc: 1000}}
  schedule: {kind: cosine, warmup: 0.1}
  average: 1
