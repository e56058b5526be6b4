# An LSTM names the order of two symbols that lie far apart among 100 distractors.
model:
  class_path: lstmlab.tasks.sequence_prediction.SequencePrediction
  init_args:
    net:
      class_path: lstmlab.networks.sequence.SequenceNetwork
      init_args:
        cell: {class_path: lstmlab.cells.LSTM, init_args: {chrono: 100}}
        hidden_size: 32
    optimization:
      learning_rate: 0.02
data:
  class_path: lstmlab.data.memory.TemporalOrder
  init_args:
    lag: 100
    batch_size: 32
trainer:
  max_epochs: 6
  gradient_clip_val: 1.0
selection:
  goal: 0.03
