# For a language that no model writes yet. XLS-R has heard 128 languages, but has no head and no tokens.
# It needs a GPU. These settings are a starting point: they have not been trained to the end here.
init: facebook/wav2vec2-xls-r-300m
tokens: {kind: char}
augment:
  # These mask the front end's frames, which have channels where a spectrum has frequencies.
  specaugment: {frequency_masks: 2, frequency_width: 0.1, time_masks: 5, time_width: 0.05}
train:
  epochs: 30
  batch_seconds: 60
  freeze: [subsampler]
  optimizer: {kind: adamw, lr: 1e-4, lr_factors: {ctc: 10}}
  schedule: {kind: linear, warmup: 0.1}
  clip: 1
  select_by: dev_error
  average: 1
by_corpus:
  hours < 1: {train.epochs: 200} # the new head needs some thousands of steps
  hours > 20: {train.epochs: 10, train.accumulate: 4}
  characters > 150: {train.dev_unit: char} # Chinese, Japanese or Korean
