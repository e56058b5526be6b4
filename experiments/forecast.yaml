# A pretrained LSTM, adapted to a table, forecasts it better than simple baselines, and a backtest says by how much.
# `lstmlab forecast FILE` fills in `data`. Without a file this forecasts a generated shop, whose
# promotions lift weekends more than weekdays.
model:
  class_path: lstmlab.forecasting.task.Forecasting
  init_args:
    net:
      class_path: lstmlab.forecasting.network.Forecaster
    optimization:
      learning_rate: 0.0005
data:
  class_path: lstmlab.forecasting.data.ForecastTable
  init_args:
    horizon: 28
trainer:
  # An epoch is a number of random batches that grows with the table, up to a cap. Validation may end training sooner.
  max_epochs: 4
  gradient_clip_val: 0.3
