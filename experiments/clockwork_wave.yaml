# A clockwork RNN of 1000 weights plays a clip of 320 samples from memory.
model:
  class_path: lstmlab.tasks.sequence_prediction.SequencePrediction
  init_args:
    net:
      class_path: lstmlab.networks.sequence.SequenceNetwork
      init_args:
        cell: {class_path: lstmlab.cells.Clockwork, init_args: {modules: 9}}
        max_weights: 1000
    optimization:
      learning_rate: 0.01
data:
  class_path: lstmlab.data.signals.Waveform
  init_args:
    length: 320
    repeats: 200
trainer:
  accelerator: cpu  # where this cell is fused
  max_epochs: 5
  gradient_clip_val: 1.0
