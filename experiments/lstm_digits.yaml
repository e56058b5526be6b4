# An LSTM that sees a digit one row at a time remembers enough to name it.
# With --data.steps pixels it sees one pixel at a time, and must remember eight times as long.
model:
  class_path: lstmlab.tasks.classification.Classification
  init_args:
    net:
      class_path: lstmlab.networks.sequence_classifier.SequenceClassifier
      init_args:
        cell: lstm
        hidden_size: 128
    label_smoothing: 0.1
    optimization:
      learning_rate: 0.01
data:
  class_path: lstmlab.data.digits.Digits
  init_args:
    steps: rows
    test_share: 0.25
    batch_size: 32
trainer:
  max_epochs: 40
  gradient_clip_val: 1.0
