name: cnn_folder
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
      class_path: lstmlab.networks.cnn.CNN
      init_args:
        widths:
        - 2
        depth: 1
        dropout: 0.2
    label_smoothing: 0.1
    optimization:
      learning_rate: 0.002
      weight_decay: 0.05
      algorithm: adam
      momentum: 0.9
      schedule: cosine
      warmup: 0.05
data:
  class_path: lstmlab.data.image_folder.ImageFolder
  init_args:
    path: $RUN/.data
    size: 8
    val_share: 0.15
    test_share: 0.15
    augmentation:
      shift: 3.0
      turn: 10.0
      zoom: 0.1
      flip: false
    batch_size: 4
selection: {}
format: 1
