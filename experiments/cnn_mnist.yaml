# A small CNN reads MNIST digits. They are shifted and turned for training, never mirrored.
model:
  class_path: lstmlab.tasks.classification.Classification
  init_args:
    net:
      class_path: lstmlab.networks.cnn.CNN
      init_args:
        widths: [32, 64, 128]
        depth: 2
        dropout: 0.1
    label_smoothing: 0.1
    optimization:
      learning_rate: 0.003
      weight_decay: 0.1
      warmup: 0.15
data:
  class_path: lstmlab.data.mnist.Mnist
  init_args:
    name: mnist
    val_share: 0.05
    augmentation: {shift: 2, turn: 10, zoom: 0.1}
    batch_size: 128
trainer:
  max_epochs: 4
  precision: bf16-mixed
