name: lstm_digits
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
  class_path: lstmlab.tasks.classification.Classification
  init_args:
    net:
      class_path: lstmlab.networks.sequence_classifier.SequenceClassifier
      init_args:
        cell: lstm
        hidden_size: 4
        num_layers: 1
        dropout: 0.0
        input_noise: 0.0
    label_smoothing: 0.1
    optimization:
      learning_rate: 0.01
      weight_decay: 0.0
      algorithm: adam
      momentum: 0.9
      schedule: cosine
      warmup: 0.05
data:
  class_path: lstmlab.data.digits.Digits
  init_args:
    steps: rows
    val_share: 0.1
    test_share: 0.25
    batch_size: 32
selection: {}
format: 1
