# An LSTM carries a subject's number across clauses with other nouns, and picks `is` or `are`.
model:
  class_path: lstmlab.tasks.sequence_prediction.SequencePrediction
  init_args:
    net:
      class_path: lstmlab.networks.sequence.SequenceNetwork
      init_args:
        cell: {class_path: lstmlab.cells.LSTM, init_args: {chrono: 40}}
        hidden_size: 48
    optimization:
      learning_rate: 0.02
data:
  class_path: lstmlab.data.grammars.Agreement
  init_args:
    clauses: 4
    sentences: 3
    batch_size: 32
trainer:
  max_epochs: 15
  gradient_clip_val: 1.0
