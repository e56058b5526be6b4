# A small CNN sorts Fashion-MNIST's clothes with an accuracy of about 0.94.
model:
  class_path: lstmlab.tasks.classification.Classification
  init_args:
    net:
      class_path: lstmlab.networks.cnn.CNN
      init_args:
        widths: [32, 64, 128]
        depth: [1, 2, 2]  # a second convolution at full size would take a third of the time
        dropout: 0.0
        mirror: true
    label_smoothing: 0.1
    optimization:
      algorithm: muon
      learning_rate: 0.004
      weight_decay: 0.1
data:
  class_path: lstmlab.data.mnist.Mnist
  init_args:
    name: fashion-mnist
    val_share: 0.05
    augmentation: {shift: 1, flip: true}
    batch_size: 256
trainer:
  max_epochs: 8
  precision: bf16-mixed  # nearly twice as fast; float32 on a CPU that lacks the instructions
