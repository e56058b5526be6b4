# An LSTM learns the embedded Reber grammar, whose last symbol but one repeats its second.
model:
  class_path: lstmlab.tasks.sequence_prediction.SequencePrediction
  init_args:
    net:
      class_path: lstmlab.networks.sequence.SequenceNetwork
      init_args:
        cell: lstm
        hidden_size: 16
    optimization:
      learning_rate: 0.02
data:
  class_path: lstmlab.data.grammars.Reber
  init_args:
    strings: 1
    batch_size: 32
trainer:
  max_epochs: 8
  gradient_clip_val: 1.0
