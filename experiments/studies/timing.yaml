# Peepholes help an LSTM to fire spikes at exact intervals.
# Gers et al. (2002) found so with the truncated gradient of 1997, so both gradients are tried.
experiment: lstm_spikes
seeds: 6
settings:
  model.net.cell:
    class_path: lstmlab.cells.LSTM1997
    init_args: {forget_gate: true, gate_recurrence: false, forget_bias: 2}
  model.draw: false
  trainer.max_epochs: 60  # enough, on validation data and other seeds, for 8 cells to learn it from the full gradient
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
  - text: With peepholes and the full gradient, 8 cells learn to keep time.
    score: test/perfect
    of: {gradient: full, cells: 8, peepholes: with}
    above: 0.9
  - text: Under the truncated gradient, peepholes help.
    score: test/nll
    of: {gradient: truncated, peepholes: with}
    below: {peepholes: without}
    log: true
    why: >-
      Our setting is at fault, and cannot judge the paper. With this gradient neither cell learns the task reliably in
      6,000 updates; Gers et al. trained a single cell online, on up to ten million streams.
  - text: Under the full gradient, they help a network of 2 cells.
    score: test/nll
    of: {gradient: full, cells: 2, peepholes: with}
    below: {peepholes: without}
    log: true
    why: Our setting is at fault. So small a network learns the task on some seeds only, and six are too few to compare.
  - text: Under the full gradient, they help one of 8 cells.
    score: test/nll
    of: {gradient: full, cells: 8, peepholes: with}
    below: {peepholes: without}
    log: true
    why: >-
      The claim goes beyond the article and the paper. With several cells the gates can read the count from the
      outputs of the others, and most seeds learn the task either way.
  - text: Without peepholes, the task cannot be learnt.
    score: test/perfect
    of: {peepholes: without}
    below: 0.5
    why: >-
      The claim goes beyond the paper, which is about one cell and the truncated gradient. The article's reason, that
      the state cannot otherwise reach the gates, is true only while the output gates are shut.
figures:
  loss: {x: gradient, y: test/nll, hue: peepholes, panels: cells, log: y, title: Timed spikes}
  spikes: {table: example, x: step, y: [target, output], panels: peepholes, of: {gradient: full, cells: 8, seed: 0}}
