name: bp_table
seed: 0
trainer:
  accelerator: auto
  devices: 1
  max_epochs: 2
  limit_train_batches: 4
  num_sanity_val_steps: 0
  log_every_n_steps: 10
model:
  class_path: lstmlab.tasks.classification.Classification
  init_args:
    net:
      class_path: lstmlab.networks.mlp.MLP
      init_args:
        hidden_sizes:
        - 4
        activation: sigmoid
    label_smoothing: 0.05
    optimization:
      learning_rate: 0.01
      weight_decay: 0.01
      algorithm: sgd
      momentum: 0.9
      schedule: cosine
      warmup: 0.05
data:
  class_path: lstmlab.data.labelled_table.LabelledRows
  init_args:
    path: $RUN/.data.csv
    label: label
    val_share: 0.15
    test_share: 0.2
    batch_size: 8
selection: {}
format: 1
