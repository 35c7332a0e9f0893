# The small Penn Treebank model of Zaremba, Sutskever and Vinyals (2014), as TensorFlow's tutorial trains it.
# That loss is summed over the window and Paceline's is a mean, so the rate of 1 is multiplied by the
# window, and the clip of 5 is divided by it.
language:
  tokenizer: word
  window: 20
  model: {type: lstm, hidden: 200, embedding: 200, layers: 2, tied: false, normalize: false, sparse: true, init: 0.1, dropout: 0}
train:
  epochs: 13
  batch_size: 20
  optimizer: {type: sgd, lr: 20}
  schedule: {type: step, hold: 4 epochs, every: 1 epoch, factor: 0.5}
  clip: 0.25
evaluate: {every: 1 epoch}
