# An LSTM that has only ever seen simulated series forecasts real ones. This makes the weights that `lstmlab forecast`
# starts from: the run's weights.pt is src/lstmlab/forecasting/weights.pt. See docs/model-card.md.
model:
  class_path: lstmlab.forecasting.pretraining.Pretraining
  init_args:
    net:
      class_path: lstmlab.forecasting.network.Forecaster
    optimization:
      algorithm: muon
      learning_rate: 0.002
      weight_decay: 0.03
      momentum: 0.95
      warmup: 0.01
data:
  class_path: lstmlab.forecasting.pretraining.SimulatedSeries
  init_args:
    batch_size: 32
    steps: 2000
trainer:
  max_epochs: 14
  precision: bf16-mixed
  gradient_clip_val: 0.3
  log_every_n_steps: 100
