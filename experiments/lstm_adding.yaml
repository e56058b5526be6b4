# An LSTM adds two numbers marked anywhere in 600 steps (MSE under 0.01; always answering 1 scores 0.167).
# Chrono initialisation starts its units with memory spans of up to 600 steps, so the gradient reaches back at once.
model:
  class_path: lstmlab.tasks.sequence_prediction.SequencePrediction
  init_args:
    net:
      class_path: lstmlab.networks.sequence.SequenceNetwork
      init_args:
        cell: {class_path: lstmlab.cells.LSTM, init_args: {chrono: 600}}
        hidden_size: 32
    optimization:
      learning_rate: 0.02
data:
  class_path: lstmlab.data.memory.Adding
  init_args:
    lag: 600
    batch_size: 32
trainer:
  max_epochs: 20
  gradient_clip_val: 1.0
selection:
  goal: 0.003
