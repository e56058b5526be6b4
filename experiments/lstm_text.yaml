# An LSTM that only ever predicts the next character learns to spell, and then to write in a text's style.
# The gradient is cut every `steps` characters, but the state runs on, so the network can use a longer past.
# Give it your own text with --data.path FILE; without one it reads Python's language reference.
model:
  class_path: lstmlab.tasks.language.LanguageModel
  init_args:
    net:
      class_path: lstmlab.networks.language.NextToken
      init_args:
        cell: lstm
        hidden_size: 384
        num_layers: 1
        dropout: 0.1
    optimization:
      learning_rate: 0.007
      weight_decay: 0.14
data:
  class_path: lstmlab.data.text.Text
  init_args:
    unit: character
    steps: 50
    val_share: 0.05
    test_share: 0.1
    batch_size: 64
trainer:
  max_epochs: 20
  gradient_clip_val: 1.0
selection:
  patience: 6
