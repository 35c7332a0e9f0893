# The large Penn Treebank model of Zaremba, Sutskever and Vinyals (2014), as TensorFlow's tutorial trains it.
# That loss is summed over the window and Paceline's is a mean, so the rate of 1 is multiplied by the
# window, and the clip of 10 is divided by it.
language:
  tokenizer: word
  window: 35
  model: {type: lstm, hidden: 1500, embedding: 1500, layers: 2, tied: false, normalize: false, sparse: true, init: 0.04, dropout: 0.65}
train:
  epochs: 55
  batch_size: 20
  optimizer: {type: sgd, lr: 35}
  schedule: {type: step, hold: 14 epochs, every: 1 epoch, factor: 0.8695652173913044}
  clip: 0.2857142857142857
evaluate: {every: 1 epoch}
