# One weight cannot both store and ignore, nor both show and hide; the input and the output gate each end one conflict.
# The task and the cell are in src/lstmlab/analysis/weight_conflict.py.
experiment: lstm_adding
seeds: 3
settings:
  data: {class_path: lstmlab.analysis.weight_conflict.StoreAndShow, init_args: {}}
  model.net.cell: {class_path: lstmlab.analysis.weight_conflict.GatedCarousel, init_args: {}}
  model.net.hidden_size: 4
  model.optimization.learning_rate: 0.1
  model.draw: false
  trainer.max_epochs: 3
vary:
  task:
    keep: {data: {ignore: false, hide: false}}
    keep and ignore: {data: {ignore: true, hide: false}}
    keep and hide: {data: {ignore: false, hide: true}}
    all three: {data: {ignore: true, hide: true}}
  gates:
    none: {model.net.cell: {input_gate: false, output_gate: false}}
    input: {model.net.cell: {input_gate: true, output_gate: false}}
    output: {model.net.cell: {input_gate: false, output_gate: true}}
    both: {model.net.cell: {input_gate: true, output_gate: true}}
claims:
  - text: With nothing to ignore or hide, the bare carousel keeps a value.
    score: test/mse
    of: {task: keep, gates: none}
    below: 0.01
  - text: Without an input gate, it cannot store one value and ignore the others.
    score: test/mse
    of: {task: [keep and ignore, all three], gates: [none, output]}
    above: 0.1
  - text: The input gate ends that conflict.
    score: test/mse
    of: {task: keep and ignore, gates: [input, both]}
    below: 0.01
  - text: Without an output gate, it cannot show the value at some steps and hide it at others.
    score: test/mse
    of: {task: [keep and hide, all three], gates: [none, input]}
    above: 0.1
  - text: The output gate ends that conflict.
    score: test/mse
    of: {task: keep and hide, gates: [output, both]}
    below: 0.01
  - text: With both gates, it keeps, ignores and hides.
    score: test/mse
    of: {task: all three, gates: both}
    below: 0.01
figures:
  error: {x: task, y: test/mse, hue: gates, log: y, title: A carousel with and without each gate}
