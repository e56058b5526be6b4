# Can a three-layer LSTM forecast the S&P 500 from Close and Volume better than yesterday's price does?
# Its one-step curve hugs the index, but so does yesterday's price: only the scores can tell them apart.
model:
  class_path: lstmlab.tasks.next_step.NextStep
  init_args:
    net:
      class_path: lstmlab.networks.next_step.ChangePredictor
      init_args:
        cell: lstm
        hidden_size: 100
        num_layers: 3
        dropout: 0.2
    restart: 50
    free_running: false
    optimization:
      learning_rate: 0.001
data:
  class_path: lstmlab.data.series.Stock
  init_args:
    columns: [Close, Volume]  # the first is scored
    window: 50
    test_share: 0.15
    batch_size: 32
selection:
  monitor: val/rmse  # the loss also counts Volume, which is far easier to predict
trainer:
  max_epochs: 4
  gradient_clip_val: 1.0
