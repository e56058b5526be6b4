name: lstm_classify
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
        cell: gru
        hidden_size: 4
        num_layers: 1
        dropout: 0.3
        input_noise: 0.7
    label_smoothing: 0.1
    optimization:
      learning_rate: 0.005
      weight_decay: 0.05
      algorithm: adam
      momentum: 0.9
      schedule: cosine
      warmup: 0.05
data:
  class_path: lstmlab.data.labelled_table.LabelledSequences
  init_args:
    path: $RUN/.data.csv
    id: id
    label: label
    val_share: 0.15
    test_share: 0.2
    batch_size: 8
selection: {}
format: 1
