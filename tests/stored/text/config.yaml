name: lstm_text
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
  class_path: lstmlab.tasks.language.LanguageModel
  init_args:
    net:
      class_path: lstmlab.networks.language.NextToken
      init_args:
        cell: lstm
        hidden_size: 4
        num_layers: 1
        dropout: 0.1
    optimization:
      learning_rate: 0.007
      weight_decay: 0.14
      algorithm: adam
      momentum: 0.9
      schedule: cosine
      warmup: 0.05
data:
  class_path: lstmlab.data.text.Text
  init_args:
    path: $RUN/.data.txt
    unit: character
    most_words: 2000
    steps: 10
    val_share: 0.05
    test_share: 0.1
    batch_size: 4
selection:
  patience: 6
format: 1
