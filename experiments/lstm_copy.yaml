# An LSTM repeats three digits after a wait of 100 steps.
model:
  class_path: lstmlab.tasks.sequence_prediction.SequencePrediction
  init_args:
    net:
      class_path: lstmlab.networks.sequence.SequenceNetwork
      init_args:
        cell: {class_path: lstmlab.cells.LSTM, init_args: {chrono: 150}}
        hidden_size: 32
    optimization:
      learning_rate: 0.04
data:
  class_path: lstmlab.data.memory.Copy
  init_args:
    lag: 100
    digits: 3
    batch_size: 32
trainer:
  max_epochs: 20
  gradient_clip_val: 1.0
selection:
  goal: 0.03
