name: lstm_adding
seed: 0
trainer:
  accelerator: auto
  devices: 1
  max_epochs: 2
  limit_train_batches: 4
  num_sanity_val_steps: 0
  log_every_n_steps: 10
  gradient_clip_val: 1.0
model:
  class_path: lstmlab.tasks.sequence_prediction.SequencePrediction
  init_args:
    net:
      class_path: lstmlab.networks.sequence.SequenceNetwork
      init_args:
        cell:
          class_path: lstmlab.cells.LSTM
          init_args:
            chrono: 600
        hidden_size: 4
        num_layers: 1
        dropout: 0.0
        input_noise: 0.0
    draw: true
    optimization:
      learning_rate: 0.02
      weight_decay: 0.0
      algorithm: adam
      momentum: 0.9
      schedule: cosine
      warmup: 0.05
data:
  class_path: lstmlab.data.memory.Adding
  init_args:
    lag: 10
    samples: 64
    held_out: 16
    batch_size: 32
selection:
  goal: 0.003
format: 1
