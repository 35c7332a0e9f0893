# AWD-LSTM for Penn Treebank, after Merity, Keskar and Socher (2017). The paper also varies the window's
# length from step to step, and ends with a second, fine-tuning run; this recipe does neither.
language:
  tokenizer: word
  window: 70
  model:
    type: lstm
    hidden: 1150
    embedding: 400
    layers: 3
    tied: true
    normalize: false
    dropout: 0.4
    input_dropout: 0.4
    hidden_dropout: 0.25
    locked_dropout: true
    embedding_dropout: 0.1
    weight_drop: 0.5
    activation_penalty: 2
    slowness_penalty: 1
train:
  epochs: 500
  batch_size: 20
  optimizer: {type: sgd, lr: 30, weight_decay: 1.2e-6}
  schedule: {type: constant}
  clip: 0.25
  average_from: plateau
evaluate: {every: 1 epoch, streams: 10}
