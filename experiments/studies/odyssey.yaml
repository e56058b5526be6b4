# No variant beats the peephole LSTM; its forget gate and output squasher matter most, and the learning rate above all.
# Greff et al. (2017) in small: 30 draws a variant where they had 200, and 12 epochs of Adam where they had 150 of SGD.
experiment: lstm_jsb
settings:
  model.net.dropout: 0
  model.optimization.weight_decay: 0
  model.draw: false
  trainer.max_epochs: 12
  selection.patience: 3
vary:
  model.net.cell: [peephole, nig, nfg, nog, niaf, noaf, cifg, lstm, fgr]  # lstm is the paper's NP
search:
  method: random
  trials: 30
  keep: 6
  space:
    model.optimization.learning_rate: {low: 0.0003, high: 0.1, log: true}
    model.net.hidden_size: {low: 20, high: 200, log: true}
    model.optimization.momentum: {low: 0.0, high: 0.99}
    model.net.input_noise: {low: 0.0, high: 0.5}
claims:
  - text: No variant is significantly better than the peephole LSTM.
    score: test/nll
    not_below: {cell: peephole}
  - text: Without the forget gate it is worse.
    score: test/nll
    of: {cell: nfg}
    above: {cell: peephole}
  - text: Without the output squasher it is worse.
    score: test/nll
    of: {cell: noaf}
    above: {cell: peephole}
    why: >-
      Our setting is at fault. Six of 30 brief draws cannot show a gap under about 0.15 nats; the paper compared 20 of
      200 long ones.
  - text: Coupling the gates and dropping the peepholes cost nothing significant.
    score: test/nll
    of: {cell: [cifg, lstm]}
    not_above: {cell: peephole}
  - text: On music, neither does dropping the input gate, the output gate or the input squasher.
    score: test/nll
    of: {cell: [nig, nog, niaf]}
    not_above: {cell: peephole}
  - text: The learning rate matters more than the other three settings together.
    score: importance/learning_rate
    of: {cell: peephole}
    above: 0.5
  - text: Momentum matters little.
    score: importance/momentum
    of: {cell: peephole}
    below: 0.1
figures:
  variants: {x: cell, y: test/nll, title: "JSB Chorales: each variant's best draws, by validation loss"}
