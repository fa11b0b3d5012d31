# 25 European languages. Durations cannot be trained, so its encoder, predictor and joint network go on
# as a plain transducer. For CTC instead: model: {transducer: null, ctc: {}}
init: nvidia/parakeet-tdt-0.6b-v3
model:
  transducer: {durations: []}
train:
  epochs: 5
  batch_seconds: 60
  freeze: [subsampler, encoder.input, "encoder.blocks.[0-9]", "encoder.blocks.1[01]"]
  optimizer: {kind: adamw, lr: 1e-4}
  schedule: {kind: cosine, warmup: 0.1}
  average: 1
