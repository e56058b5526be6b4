# The BP network on your own table, a sample a row: --data.path FILE --data.label COLUMN.
# The label is a class, or a number to regress.
model:
  class_path: lstmlab.tasks.classification.Classification
  init_args:
    net:
      class_path: lstmlab.networks.mlp.MLP
      init_args:
        hidden_sizes: [100]
        activation: sigmoid
    label_smoothing: 0.05
    optimization:
      learning_rate: 0.01
      weight_decay: 0.01
data:
  class_path: lstmlab.data.labelled_table.LabelledRows
  init_args:
    label: label
    batch_size: 64
trainer:
  max_epochs: 60
