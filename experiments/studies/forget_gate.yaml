# On an endless stream the 1997 cell's state grows without bound, and the forget gate cures it.
experiment: lstm_reber
seeds: 5
settings:
  model.draw: false
vary:
  cell:
    lstm1997:
      model.net.cell: {class_path: lstmlab.cells.LSTM1997, init_args: {gate_recurrence: false}}
    with forget gate:
      model.net.cell: {class_path: lstmlab.cells.LSTM1997, init_args: {gate_recurrence: false, forget_gate: true}}
parts:
  embedded:
    claims:
      - text: With the state reset after each string, both cells learn the embedded Reber grammar.
        score: test/accuracy
        above: 0.95
    figures:
      learning: {table: tensorboard, x: step, y: val/accuracy, hue: cell, marks: {chance: 0.5}}
  continual:
    probe: lstmlab.analysis.probes.cell_state.StateGrowth
    settings:
      data: {strings: 8, test_strings: 80, samples: 800, held_out: 64, batch_size: 8}
    claims:
      - text: With no reset, the 1997 cell's state keeps growing.
        score: state/growth
        of: {cell: lstm1997}
        above: 5
      - text: With a forget gate, it stays bounded.
        score: state/growth
        of: {cell: with forget gate}
        below: 2
      - text: With no reset, the 1997 cell does worse than with a forget gate.
        score: test/accuracy
        of: {cell: lstm1997}
        below: {cell: with forget gate}
      - text: It falls to chance.
        score: test/accuracy
        of: {cell: lstm1997}
        below: 0.6
        why: >-
          Our bound is at fault. The article says only that the state keeps growing, and on some seeds the saturated
          cell is still right more often than chance.
      - text: With a forget gate, it succeeds.
        score: test/accuracy
        of: {cell: with forget gate}
        above: 0.95
    figures:
      state: {table: state, x: step, y: largest_state, hue: cell, log: y, title: The cell state along 80 joined strings}
      accuracy: {x: cell, y: test/accuracy, marks: {chance: 0.5}, title: The second T or P of 80 joined strings}
