name: forecast
seed: 0
trainer:
  accelerator: auto
  devices: 1
  max_epochs: 1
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
    horizon: 3
    file: $RUN/.table.parquet
    reading:
      target:
      - Sales
      inputs: null
      known: null
      time: null
      id: null
      missing: null
      real: null
      dates: null
      decimal: null
      encoding: null
    transform: auto
selection:
  mode: min
format: 1
