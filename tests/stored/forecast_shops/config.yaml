name: forecast
seed: 0
trainer:
  accelerator: auto
  devices: 1
  max_epochs: 2
  num_sanity_val_steps: 0
  log_every_n_steps: 10
  gradient_clip_val: 1.0
model:
  class_path: lstmlab.tasks.forecasting.Forecasting
  init_args:
    net:
      class_path: lstmlab.networks.forecaster.Forecaster
      init_args:
        hidden_size: 4
        cell: lstm
        num_layers: 1
        strategy: direct
    optimization:
      learning_rate: 0.008
      weight_decay: 0.05
      algorithm: adam
      momentum: 0.9
      schedule: cosine
      warmup: 0.05
data:
  class_path: lstmlab.data.forecasting.ForecastTable
  init_args:
    horizon: 4
    file: $RUN/.data.csv
    reading:
      missing: null
      real: null
      dates: null
      decimal: null
      encoding: null
      target:
      - sales
      - visits
      inputs:
      - temperature
      - weather
      known:
      - promo
      - price
      time: null
      id:
      - shop
    window: 14
    transform: auto
selection: {}
format: 1
