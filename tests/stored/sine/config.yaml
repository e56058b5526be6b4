name: lstm_sine
seed: 0
trainer:
  accelerator: auto
  devices: 1
  max_epochs: 2
  num_sanity_val_steps: 0
  log_every_n_steps: 10
  gradient_clip_val: 1.0
model:
  class_path: lstmlab.tasks.next_step.NextStep
  init_args:
    net:
      class_path: lstmlab.networks.next_step.ChangePredictor
      init_args:
        cell: lstm
        hidden_size: 4
        num_layers: 1
        dropout: 0.0
    restart: 5
    free_running: true
    optimization:
      learning_rate: 0.01
      weight_decay: 0.0
      algorithm: adam
      momentum: 0.9
      schedule: cosine
      warmup: 0.05
data:
  class_path: lstmlab.data.series.Sine
  init_args:
    points: 300
    period: 100.0
    window: 10
    val_share: 0.1
    test_share: 0.2
    batch_size: 32
selection:
  mode: min
format: 1
