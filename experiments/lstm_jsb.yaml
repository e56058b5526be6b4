# An LSTM predicts Bach's chorales with a test NLL under 8.45 nats a frame, the figure of Bai et al.'s LSTM.
# The data is downloaded once, or given with --data.path. There are only 229 pieces, so overfitting sets the limit.
model:
  class_path: lstmlab.tasks.sequence_prediction.SequencePrediction
  init_args:
    net:
      class_path: lstmlab.networks.sequence.SequenceNetwork
      init_args:
        cell: lstm
        hidden_size: 256
        dropout: 0.5
        input_noise: 0.05
    optimization:
      learning_rate: 0.01
      weight_decay: 0.1
data:
  class_path: lstmlab.data.chorales.Chorales
  init_args:
    batch_size: 8
trainer:
  max_epochs: 15
  gradient_clip_val: 1.0
