# A gate from the cell below lets a deep LSTM learn where a plain stack no longer does.
experiment: lstm_reber
seeds: 4
settings:
  model.optimization.learning_rate: 0.01
  model.draw: false
  trainer.max_epochs: 5
vary:
  model.net.num_layers: [1, 2, 4, 8, 12]
  model.net.cell: [peephole, depth_gated]  # the same cell, but for the depth gate
claims:
  - text: A plain stack gets worse with depth.
    score: test/loss
    of: {cell: peephole, num_layers: [8, 12]}
    above: {num_layers: 2}
  - text: In deep stacks, the depth-gated LSTM does better.
    score: test/loss
    of: {cell: depth_gated, num_layers: [8, 12]}
    below: {cell: peephole}
    why: >-
      Our setting is at fault. In 500 updates neither cell gets 12 layers far from the best constant answer.
  - text: It does better in shallow ones too.
    score: test/loss
    of: {cell: depth_gated, num_layers: [2, 4]}
    below: {cell: peephole}
figures:
  loss:
    {x: num_layers, y: test/loss, hue: cell, marks: {best possible: 0.441},
     title: Embedded Reber grammar after 500 steps}
