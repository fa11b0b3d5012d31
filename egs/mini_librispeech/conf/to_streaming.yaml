# Fine-tunes a model of this corpus for live audio: give it --init MODEL. See docs/streaming.md.
model:
  encoder: {streaming: {}}
augment:
  speeds: [1.0]
  specaugment: {frequency_masks: 2, frequency_width: 0.2, time_masks: 0, time_warp: 0.15, frequency_warp: 0.06, colouring: 0.2, mixing: 0.3}
train:
  epochs: 1
  batch_seconds: 30
  optimizer: {kind: muon, lr: 3e-3, weight_decay: 0.1}
  schedule: {kind: linear, warmup: 0.02}
  select_by: last
  average: 1
