# Peepholes help an LSTM to fire spikes at exact intervals.
# Gers et al. (2002) found so with the truncated gradient of 1997, so both gradients are tried.
experiment: lstm_spikes
seeds: 6
settings:
  model.net.cell:
    class_path: lstmlab.cells.LSTM1997
    init_args: {forget_gate: true, gate_recurrence: false, forget_bias: 2}
  model.draw: false
vary:
  cells:
    2: {model.net.hidden_size: 2, model.optimization.learning_rate: 0.03}
    8: {model.net.hidden_size: 8}
  gradient:
    truncated: {model.net.cell.truncated: true}
    full: {model.net.cell.truncated: false}
  peepholes:
    without: {model.net.cell.peepholes: false}
    with: {model.net.cell.peepholes: true}
claims:
  - text: Under the truncated gradient, peepholes help.
    score: test/nll
    of: {gradient: truncated, peepholes: with}
    below: {peepholes: without}
    log: true
  - text: Under the full gradient, they help a network of 2 cells.
    score: test/nll
    of: {gradient: full, cells: 2, peepholes: with}
    below: {peepholes: without}
    log: true
  - text: Under the full gradient, they help one of 8 cells.
    score: test/nll
    of: {gradient: full, cells: 8, peepholes: with}
    below: {peepholes: without}
    log: true
  - text: Without peepholes, the task cannot be learnt.
    score: test/perfect
    of: {peepholes: without}
    below: 0.5
figures:
  loss: {x: gradient, y: test/nll, hue: peepholes, panels: cells, log: y, title: Timed spikes}
  spikes: {table: example, x: step, y: [target, output], panels: peepholes, of: {gradient: full, cells: 8, seed: 0}}
