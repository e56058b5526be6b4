# An LSTM reads a date in any of 15 formats, and a second LSTM writes it as YYYY-MM-DD from the first one's last state.
# Nothing else passes between them, so that one state must hold the whole date.
model:
  class_path: lstmlab.tasks.language.SequenceToSequence
  init_args:
    net:
      class_path: lstmlab.networks.language.EncoderDecoder
      init_args:
        cell: lstm
        hidden_size: 128
    optimization:
      learning_rate: 0.01
data:
  class_path: lstmlab.data.text.Dates
  init_args:
    samples: 20000
    batch_size: 64
trainer:
  max_epochs: 5
  gradient_clip_val: 1.0
