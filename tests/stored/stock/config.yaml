name: lstm_stock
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
  class_path: lstmlab.tasks.next_step.NextStep
  init_args:
    net:
      class_path: lstmlab.networks.next_step.ChangePredictor
      init_args:
        cell: lstm
        hidden_size: 4
        num_layers: 2
        dropout: 0.2
    restart: 4
    free_running: false
    optimization:
      learning_rate: 0.001
      weight_decay: 0.0
      algorithm: adam
      momentum: 0.9
      schedule: cosine
      warmup: 0.05
data:
  class_path: lstmlab.data.series.Stock
  init_args:
    path: $RUN/.data.csv
    columns:
    - Close
    - Volume
    window: 8
    val_share: 0.1
    test_share: 0.15
    batch_size: 32
selection:
  monitor: val/rmse
format: 1
