# A small peephole LSTM fires a spike every 10 or 11 steps, as its input asks.
model:
  class_path: lstmlab.tasks.sequence_prediction.SequencePrediction
  init_args:
    net:
      class_path: lstmlab.networks.sequence.SequenceNetwork
      init_args:
        cell: peephole
        hidden_size: 8
    optimization:
      learning_rate: 0.01
data:
  class_path: lstmlab.data.signals.TimedSpikes
  init_args:
    interval: 10
    spikes: 4
    batch_size: 16
trainer:
  accelerator: cpu  # where this cell is fused
  max_epochs: 20
  gradient_clip_val: 1.0
