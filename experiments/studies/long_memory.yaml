# Gated cells bridge hundreds of steps, where an RNN fails and a bare carousel cannot choose what to store.
# Each gated cell starts with a long memory. Each cell has its own learning rate, from a few tries on validation data.
settings:
  model.draw: false
  trainer.max_epochs: 12
vary:
  data.lag: [10, 50, 200]
  cell:
    rnn: {model.net.cell: rnn, model.optimization.learning_rate: 0.006}
    cec: {model.net.cell: cec, model.optimization.learning_rate: 0.006}
    lstm1997:
      model.net.cell: {class_path: lstmlab.cells.LSTM1997, init_args: {gate_recurrence: false, block_bias: {i: -0.25}}}
      model.optimization.learning_rate: 0.01
    lstm:
      model.net.cell: {class_path: lstmlab.cells.LSTM, init_args: {chrono: 300}}
      model.optimization.learning_rate: 0.04
    gru:
      model.net.cell: {class_path: lstmlab.cells.GRU, init_args: {chrono: 300}}
      model.optimization.learning_rate: 0.02
parts:
  adding:
    experiment: lstm_adding
    claims:
      - {text: Gated cells add at every lag., score: test/mse, of: {cell: [lstm1997, lstm, gru]}, below: 0.01}
      - {text: The RNN cannot add at 200 steps., score: test/mse, of: {cell: rnn, lag: 200}, above: 0.1}
      - {text: The bare carousel cannot add at any lag., score: test/mse, of: {cell: cec}, above: 0.1}
    figures:
      error: {x: lag, y: test/mse, hue: cell, log: xy, marks: {no memory: 0.167}, title: Adding}
  copy:
    experiment: lstm_copy
    claims:
      - {text: The LSTM copies at every lag., score: test/accuracy, of: {cell: lstm}, above: 0.9}
      - text: So do the 1997 cell and the GRU.
        score: test/accuracy
        of: {cell: [lstm1997, gru]}
        above: 0.9
        why: >-
          Our setting is at fault, and no article says so. In 1,200 updates they get about as far as the bare
          carousel, which knows the digits but not their order.
      - text: The RNN cannot copy over 200 steps.
        score: test/accuracy
        of: {cell: rnn, lag: 200}
        below: 0.25
        why: >-
          Our bound is at fault, not the article. A lucky seed gets beyond chance, 0.125, while still missing most
          digits.
    figures:
      accuracy: {x: lag, y: test/accuracy, hue: cell, log: x, marks: {chance: 0.125}, title: Copying three digits}
  order:
    experiment: lstm_order
    claims:
      - text: Gated cells tell the order at every lag.
        score: test/accuracy
        of: {cell: [lstm1997, lstm, gru]}
        above: 0.95
      - {text: The RNN cannot tell it at 200 steps., score: test/accuracy, of: {cell: rnn, lag: 200}, below: 0.6}
    figures:
      accuracy: {x: lag, y: test/accuracy, hue: cell, log: x, marks: {chance: 0.25}, title: Temporal order}
  adding_600:
    experiment: lstm_adding
    vary:
      start:
        forget bias 1: {model.net.cell: {chrono: null, forget_bias: 1}}
        chrono: {}
    claims:
      - {text: Our LSTM solves adding at 600 steps., score: test/mse, of: {start: chrono}, below: 0.01}
      - {text: "With a forget bias of 1, it stays at chance.", score: test/mse, of: {start: forget bias 1}, above: 0.14}
    figures:
      curve: {table: tensorboard, x: step, y: val/mse, hue: start, log: y, title: An LSTM on adding at 600 steps}
