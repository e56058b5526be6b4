# A small CNN sorts Fashion-MNIST's clothes as well as the data set's best published two-convolution nets.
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
    name: fashion-mnist
    val_share: 0.05
    augmentation: {shift: 1, flip: true}
    batch_size: 128
trainer:
  max_epochs: 12
  precision: bf16-mixed  # nearly twice as fast; float32 on a CPU that lacks the instructions
