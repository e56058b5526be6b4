# A 64-100-10 sigmoid network, trained by back-propagation, reads handwritten digits.
# The output layer is a softmax under cross-entropy: with sigmoids and squared error an output unit
# can saturate on the wrong side, and a whole digit is then lost on some seeds.
model:
  class_path: lstmlab.tasks.classification.Classification
  init_args:
    net:
      class_path: lstmlab.networks.mlp.MLP
      init_args:
        hidden_sizes: [100]
        activation: sigmoid
    label_smoothing: 0.1
    optimization:
      learning_rate: 0.03
data:
  class_path: lstmlab.data.digits.Digits
  init_args:
    test_share: 0.25
    batch_size: 64
trainer:
  max_epochs: 100
