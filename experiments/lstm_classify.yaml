# An LSTM classifies your own sequences of any length: --data.path FILE, a long table of id, label and features.
# The label is a class, or a number to regress.
model:
  class_path: lstmlab.tasks.classification.Classification
  init_args:
    net:
      class_path: lstmlab.networks.sequence_classifier.SequenceClassifier
      init_args:
        cell: lstm
        hidden_size: 128
        dropout: 0.3
        input_noise: 0.7  # of each feature's deviation, for classes only; lower it where they differ in fine detail
    label_smoothing: 0.1
    optimization:
      learning_rate: 0.005
      weight_decay: 0.05
data:
  class_path: lstmlab.data.labelled_table.LabelledSequences
  init_args:
    id: id
    label: label
    batch_size: 16
trainer:
  max_epochs: 40
  gradient_clip_val: 1.0
