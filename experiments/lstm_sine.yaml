# An LSTM learns a sine well enough to continue it for ten periods from its own predictions.
# Errors compound in such a rollout, so the network predicts the change, which is small and well
# scaled, and is supervised at every step of the window and not only at its end.
model:
  class_path: lstmlab.tasks.next_step.NextStep
  init_args:
    net:
      class_path: lstmlab.networks.next_step.ChangePredictor
      init_args:
        cell: lstm
        hidden_size: 64
    restart: 50
    free_running: true
    optimization:
      learning_rate: 0.01
data:
  class_path: lstmlab.data.series.Sine
  init_args:
    points: 5001
    period: 100
    window: 50
    test_share: 0.2
    batch_size: 32
trainer:
  max_epochs: 20
  gradient_clip_val: 1.0
