# An LSTM adds to a strong linear forecast, and a backtest says by how much.
# `lstmlab forecast FILE` fills in `data`. Without a file this forecasts a generated shop, whose
# promotions lift weekends more than weekdays: an interaction that the linear path cannot express.
model:
  class_path: lstmlab.tasks.forecasting.Forecasting
  init_args:
    net:
      class_path: lstmlab.networks.forecaster.Forecaster
      init_args:
        cell: lstm
        strategy: direct
        # hidden_size is 32, 64 or 128, by the number of rows, unless it is set here.
    optimization:
      learning_rate: 0.008
      weight_decay: 0.05
data:
  class_path: lstmlab.data.forecasting.ForecastTable
  init_args:
    horizon: 28
trainer:
  # An epoch is a number of random batches that grows with the table, up to a cap.
  max_epochs: 10
  gradient_clip_val: 1.0
