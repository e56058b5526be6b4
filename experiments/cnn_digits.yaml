# Kernels that slide over the image read the same digits better than the fully connected network.
model:
  class_path: lstmlab.tasks.classification.Classification
  init_args:
    net:
      class_path: lstmlab.networks.cnn.CNN
      init_args:
        widths: [32, 64]
        depth: 2
        dropout: 0.2
    label_smoothing: 0.1
    optimization:
      learning_rate: 0.005
      weight_decay: 0.05
data:
  class_path: lstmlab.data.digits.Digits
  init_args:
    test_share: 0.25
    augmentation: {shift: 0.5, turn: 10, zoom: 0.1}
    batch_size: 64
trainer:
  max_epochs: 30
