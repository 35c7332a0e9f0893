train:
  epochs: null
  steps: 6
  batch_size: 16
  accumulate: 1
  seed: 0
  optimizer:
    type: muon
    lr: 0.02
    adamw_lr: 0.003
    momentum: 0.9
    iterations: 4
    betas:
    - 0.9
    - 0.98
    weight_decay: 0.02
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
  metric: mean_f1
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
  train: data.jsonl
  valid: 0.25
  folds: null
  repeats: false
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
  text:
    type: text
    lowercase: true
    encoder:
      type: tagger
      tokens: words
      embedding: 2
      hidden: 2
      layers: 1
      vocabulary: 200000
      dropout: 0.3
      word_dropout: 0.15
      rate: 5.0
      window: 8
    compared_with: []
heads:
  entities:
    weight: 1.0
    type: spans
    source: text
    field: false
    tokens: words
    threshold: null
    metrics: null
  intent:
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
    min_confidence: null
    metrics: null
  order:
    weight: 1.0
    type: spans
    source: text
    field: true
    tokens: words
    threshold: null
    metrics: null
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
  memory_gb: 1.0
  rows: null
  refit: false
  trees:
    rounds: 1000
    rate: 0.07
    leaves: 4
    min_rows: 4
    crosses: 16
  feature_trees:
    rounds: 1000
    rate: 0.07
    leaves: 7
    min_rows: 2
    crosses: 16
    formulas: 60
    column_sets: 20
  deep_trees:
    rounds: 1000
    rate: 0.07
    leaves: 16
    min_rows: 2
    crosses: 16
  extra_trees:
    trees: 30
    min_rows: 2
  linear:
    penalty: 1.0
  ridge:
    penalty: null
language: null
forecast: null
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
