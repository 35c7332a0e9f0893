train:
  epochs: null
  steps: 6
  batch_size: 2
  accumulate: 1
  seed: 0
  optimizer:
    type: adamw
    lr: 0.002
    betas:
    - 0.9
    - 0.999
    eps: 1e-08
    weight_decay: 0.0
  schedule:
    type: linear
    warmup: 5
    decay: 1.0
  restarts: []
  clip: 1.0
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
  tokenizer: pretrained
  vocabulary: null
  min_count: 1
  window: 8
  sampled_words: null
  ngrams: null
  recent: null
  model:
    type: pretrained
    name: source
    revision: null
    tune: adapters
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
