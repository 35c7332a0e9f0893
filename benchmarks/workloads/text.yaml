# The model, batch size and optimizer of `plain.py text`. Give data.train as an override.
data: {train: clinc150/train.csv, valid: 0}
inputs:
  text:
    type: text
    encoder: {type: lstm, embedding: 128, hidden: 128, min_count: 1, dropout: 0, word_dropout: 0, sparse: false, rate: 1}
heads: {intent: {type: category}, domain: {type: category}}
trunk: {dropout: 0.3}
train:
  epochs: 10
  batch_size: 64
  optimizer: {type: adamw, lr: 2e-3, weight_decay: 0}
  schedule: {type: constant, warmup: 0}
