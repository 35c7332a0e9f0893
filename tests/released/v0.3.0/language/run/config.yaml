train:
  epochs: null
  steps: 6
  batch_size: 2
  accumulate: 1
  seed: 0
  optimizer:
    type: muon
    lr: 0.03
    adamw_lr: 0.012
    momentum: 0.9
    iterations: 4
    betas:
    - 0.9
    - 0.98
    weight_decay: 0.1
  schedule:
    type: linear
    warmup: 20
    decay: 0.7
  restarts: []
  clip: null
  patience: null
  average_from: null
evaluate:
  every: 2
  metric: loss
  goal: null
  train_sample: 0
  streams: 16
checkpoint:
  every: 100
  keep: 1
log:
  every: 2
  tensorboard: false
  mlflow: false
  mlflow_report: false
machine:
  device: cpu
  threads: 1
  processes: 1
  precision: auto
  deterministic: true
  prefetch: null
data:
  train: data.txt
  valid: 0.2
  folds: null
  test: null
  time: null
  group: null
  weight: null
  exclude: []
  infer_inputs: null
  read:
    format: null
    encoding: null
    delimiter: null
    quote: null
    escape: null
    header: null
    skip_rows: null
    trim: null
    sheet: null
    decimal: null
    date_order: null
  missing: []
  merge_labels: true
  shuffle: true
  max_bad_rows: 0.001
inputs: {}
heads: {}
trunk:
  hidden: []
  dropout: 0.0
  members: 1
  number_bins: 32
  column_width: 8
blend:
  members:
  - network
  audition: false
  rows: 100000
  refit: false
  trees:
    rounds: 2000
    rate: 0.05
    leaves: 31
    min_rows: 4
    crosses: 16
  linear:
    penalty: 1.0
language:
  tokenizer: word
  vocabulary: 50000
  min_count: 1
  window: 4
  sampled_words: null
  ngrams: 2
  recent: 900
  model:
    type: lstm
    hidden: 4
    embedding: 4
    layers: 1
    tied: true
    normalize: true
    sparse: false
    init: null
    dropout: 0.0
    input_dropout: null
    hidden_dropout: null
    locked_dropout: false
    embedding_dropout: 0.0
    weight_drop: 0.0
    activation_penalty: 0.0
    slowness_penalty: 0.0
pretrained: false
start_from: null
freeze:
  all_but: null
  statistics: false
calibrate:
  temperature: true
  thresholds: true
  views: true
  joint: true
recipe: null
preset: balanced
budget: null
