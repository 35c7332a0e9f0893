train:
  epochs: null
  steps: 6
  batch_size: 16
  accumulate: 1
  seed: 0
  optimizer:
    type: muon
    lr: 0.04
    adamw_lr: 0.02
    momentum: 0.9
    iterations: 3
    betas:
    - 0.9
    - 0.98
    weight_decay: 0.2
  schedule:
    type: linear
    warmup: 20
    decay: 1.0
  restarts: []
  clip: null
  patience: null
  average_from: null
evaluate:
  every: 2
  metric: loss
  goal: null
  train_sample: 0
  streams: 1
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
  train: data.csv
  valid: null
  folds: 3
  test: null
  time: null
  group: null
  weight: null
  exclude: []
  infer_inputs: false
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
inputs:
  body:
    type: text
    lowercase: true
    encoder:
      type: ngrams
      width: 2
      words: 2
      characters: 5
      vocabulary: 60
      min_rows: 1
      dropout: 0.3
      rate: 3.0
    compared_with: []
  opened:
    type: date
    compared_with: []
  plan:
    type: category
    min_count: 2
  point:
    type: vector
    encoder: null
  size:
    type: number
    codes: false
heads:
  topic:
    weight: 1.0
    layer: linear
    type: category
    loss: cross_entropy
    smoothing: 0.0
    class_weights: null
    first_label: null
    classes: null
    positive: null
    threshold: null
    metrics: null
  tags:
    weight: 1.0
    layer: linear
    type: multilabel
    separator: '|'
    loss: cross_entropy
    smoothing: 0.0
    class_weights: null
    metrics: null
  hours:
    weight: 1.0
    layer: linear
    type: number
    loss: l2
    metrics: null
trunk:
  hidden:
  - 4
  dropout: 0.1
  members: 2
  number_bins: 2
  column_width: 2
blend:
  members:
  - network
  - trees
  - linear
  audition: false
  rows: 100000
  refit: false
  trees:
    rounds: 12
    rate: 0.3
    leaves: 4
    min_rows: 4
    crosses: 16
  linear:
    penalty: 1.0
language: null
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
