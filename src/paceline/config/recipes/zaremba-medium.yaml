# The medium Penn Treebank model of Zaremba, Sutskever and Vinyals (2014), as TensorFlow's tutorial trains it.
# That loss is summed over the window and Paceline's is a mean, so the rate of 1 is multiplied by the
# window, and the clip of 5 is divided by it.
language:
  tokenizer: word
  window: 35
  model: {type: lstm, hidden: 650, embedding: 650, layers: 2, tied: false, normalize: false, sparse: true, init: 0.05, dropout: 0.5}
train:
  epochs: 39
  batch_size: 20
  optimizer: {type: sgd, lr: 35}
  schedule: {type: step, hold: 6 epochs, every: 1 epoch, factor: 0.8}
  clip: 0.14285714285714285
evaluate: {every: 1 epoch}
