# The model, batch size and optimizer of `plain.py document`. Give data.train as an override.
data: {train: bbc/train.csv, valid: 0}
inputs:
  article:
    type: document
    encoder:
      type: hierarchical
      pooling: max
      embedding: 128
      hidden: 64
      min_count: 1
      dropout: 0
      word_dropout: 0
      sparse: false
      rate: 1
heads: {topic: {type: category}}
trunk: {dropout: 0.3}
train:
  epochs: 8
  batch_size: 16
  optimizer: {type: adamw, lr: 2e-3, weight_decay: 0}
  schedule: {type: constant, warmup: 0}
