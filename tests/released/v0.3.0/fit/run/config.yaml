train:
  epochs: null
  steps: 6
  batch_size: 64
  accumulate: 1
  seed: 0
  optimizer:
    type: adamw
    lr: 0.1
    betas:
    - 0.9
    - 0.999
    eps: 1e-08
    weight_decay: 0.0
  schedule:
    type: constant
    warmup: 0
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
