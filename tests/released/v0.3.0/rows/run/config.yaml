train:
  epochs: null
  steps: 6
  batch_size: 8
  accumulate: 1
  seed: 0
  optimizer:
    type: adamw
    lr: 0.01
    betas:
    - 0.9
    - 0.999
    eps: 1e-08
    weight_decay: 0.0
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
  valid: 0.25
  folds: null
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
      embedding: 2
      hidden: 2
      vocabulary: 50000
      min_count: 2
      dropout: 0.2
      word_dropout: 0.1
      sparse: true
      rate: 5.0
      vectors: null
      type: lstm
      layers: 1
      max_words: 256
    compared_with: []
  plan:
    type: category
    min_count: 2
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
  dropout: 0.0
  members: 1
  number_bins: 2
  column_width: 2
blend:
  members:
  - network
  audition: false
  rows: 100000
  refit: false
  trees:
    rounds: 1000
    rate: 0.07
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
