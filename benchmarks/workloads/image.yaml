# The model, batch size and optimizer of `plain.py image`. Give data.train as an override.
data: {train: fashion-mnist/train.npz, valid: 0}
inputs:
  image:
    type: image
    size: 28
    channels: 1
    encoder: {type: cnn, channels: [32, 64], depth: 1, pool_first: false, dense: 128}
heads: {label: {type: category}}
trunk: {dropout: 0.3}
train:
  epochs: 10
  batch_size: 128
  optimizer: {type: adamw, lr: 2e-3, weight_decay: 0}
  schedule: {type: constant, warmup: 0}
