# With as many weights, a clockwork RNN plays a clip from memory better than an LSTM, and that better than an RNN.
experiment: clockwork_wave
seeds: 5  # each has a clip of its own
settings:
  model.draw: false
vary:
  model.net.max_weights: [250, 500, 1000]
  cell:
    rnn: {model.net.cell: rnn, model.optimization.learning_rate: 0.001}
    lstm: {model.net.cell: {class_path: lstmlab.cells.LSTM, init_args: {forget_bias: 2}}}
    clockwork: {model.net.cell: {class_path: lstmlab.cells.Clockwork, init_args: {modules: 9}}}
claims:
  - text: The clockwork RNN beats the plain RNN at each size.
    score: test/mse
    of: {cell: clockwork}
    below: {cell: rnn}
    log: true
  - text: It beats the LSTM at each size.
    score: test/mse
    of: {cell: clockwork}
    below: {cell: lstm}
    log: true
  - text: The LSTM beats the plain RNN at each size.
    score: test/mse
    of: {cell: lstm}
    below: {cell: rnn}
    log: true
    why: >-
      Our setting is at fault. The LSTM's mean error is lower, but it differs so much from clip to clip that five
      seeds are too few to be sure.
figures:
  error: {x: max_weights, y: test/mse, hue: cell, log: xy, title: Squared error over the clip's variance}
  clip: {table: example, x: step, y: [target, output], panels: cell, of: {max_weights: 1000, seed: 0}}
