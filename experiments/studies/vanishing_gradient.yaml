# A gradient is a long product, so it vanishes or explodes; the carousel and the LSTM's cell keep it.
seeds: 5
parts:
  chain:
    probe: lstmlab.analysis.probes.gradient_flow.SigmoidChain
    vary:
      weights:
        1 centred (the 1/4 bound): {probe.low: 1, probe.high: 1, probe.centred: true}
        within 1: {probe.low: -1, probe.high: 1}
        5 to 10: {probe.low: 5, probe.high: 10}
        5 to 10 centred: {probe.low: 5, probe.high: 10, probe.centred: true}
    claims:
      - text: With weights within 1, a sigmoid layer passes back less than a quarter of the gradient.
        score: factor
        of: {weights: within 1}
        below: 0.25
      - text: Large weights make it explode.
        score: factor
        of: {weights: 5 to 10}
        above: 1
        why: >-
          The article is at fault. A large weight also drives the sigmoid into its flat tail, where the slope falls
          faster than the weight grows.
      - text: They do if biases hold each unit at the sigmoid's steepest point.
        score: factor
        of: {weights: 5 to 10 centred}
        above: 1
    figures:
      gradient: {table: gradient, x: layers_back, y: gradient, hue: weights, log: y, title: A chain of sigmoid units}

  threshold:
    probe: lstmlab.analysis.probes.gradient_flow.SigmoidChain
    seeds: 1  # nothing is random
    settings:
      probe.centred: true  # the best case: every unit at the sigmoid's steepest point
    vary:
      weights:
        all 3.5: {probe.low: 3.5, probe.high: 3.5}
        all 4: {probe.low: 4, probe.high: 4}
        all 4.5: {probe.low: 4.5, probe.high: 4.5}
        "8 wide, all 0.45": {probe.low: 0.45, probe.high: 0.45, probe.width: 8}
        "8 wide, all 1": {probe.low: 1, probe.high: 1, probe.width: 8}
    claims:
      - text: Weights under 4 keep the error of a logistic unit from vanishing.
        score: factor
        of: {weights: all 3.5}
        not_below: 1
        why: >-
          The article is at fault: its sentence is the wrong way round. The slope is at most 1/4, so weights under 4
          make sure that the error vanishes.
      - text: From 4 on, the error can be kept.
        score: factor
        of: {weights: [all 4, all 4.5]}
        not_below: 1
      - text: In layers of n units the paths add up, so it can grow with weights under 4.
        score: factor
        of: {weights: "8 wide, all 1"}
        above: 1
      - text: There it vanishes with weights under 4 / n.
        score: factor
        of: {weights: "8 wide, all 0.45"}
        below: 1
    figures:
      gradient:
        {table: gradient, x: layers_back, y: gradient, hue: weights, log: y, title: Logistic units at their steepest}

  time:
    probe: lstmlab.analysis.probes.gradient_flow.GradientThroughTime
    vary:
      cell:
        rnn: {probe.cell: rnn}
        cec: {probe.cell: cec}
        lstm: {probe.cell: lstm}
        lstm chrono: {probe.cell: {class_path: lstmlab.cells.LSTM, init_args: {chrono: 100}}}
    claims:
      - text: After 100 steps, less than a millionth of an RNN's gradient is left.
        score: remaining
        of: {cell: rnn}
        below: 1.0e-6
      - text: The constant error carousel keeps it all.
        score: remaining
        of: {cell: cec}
        above: 0.999
      - text: An LSTM keeps over a hundredth, as it is usually initialised.
        score: remaining
        of: {cell: lstm}
        above: 0.01
        why: >-
          The article is at fault. The factor a step is not "0 or 1" but the forget gate's value, and that starts near
          1/2. An LSTM can keep the gradient; it does not do so unasked.
      - text: It does if its forget gates start open.
        score: remaining
        of: {cell: lstm chrono}
        above: 0.01
    figures:
      gradient: {table: gradient, x: lag, y: gradient, hue: cell, log: y, title: Untrained layers of 32 units}

  radius:
    probe: lstmlab.analysis.probes.gradient_flow.SpectralRadius
    vary:
      probe.activation: [linear, tanh]
      probe.radius: [0.9, 1.0, 1.1, 2.0]
    claims:
      - text: Below a spectral radius of 1, the gradient vanishes.
        score: remaining
        of: {radius: 0.9}
        below: 1.0e-6
      - text: At 1, a linear RNN keeps it.
        score: remaining
        of: {activation: linear, radius: 1.0}
        above: 0.01
      - text: Above 1, it explodes in a linear RNN.
        score: remaining
        of: {activation: linear, radius: [1.1, 2.0]}
        above: 1000
      - text: Above 1, it explodes with tanh too.
        score: remaining
        of: {activation: tanh, radius: [1.1, 2.0]}
        above: 1000
        why: >-
          The article's argument leaves out the activation. Slopes of tanh are below 1, so a radius above 1 is needed
          for an explosion but is not enough.
    figures:
      gradient:
        {table: gradient, x: lag, y: gradient, hue: radius, panels: activation, log: y,
         title: An RNN whose recurrent matrix is scaled to a spectral radius}

  clipping:
    experiment: lstm_adding
    probe: lstmlab.analysis.probes.gradient_flow.GradientPeak
    settings:
      model.net.cell: {class_path: lstmlab.cells.RNN, init_args: {activation: relu}}
      model.optimization: {algorithm: sgd, learning_rate: 0.05, schedule: constant}
      model.draw: false
      data.lag: 20
      trainer.max_epochs: 10
      trainer.log_every_n_steps: 1
    vary:
      clipping:
        none: {trainer.gradient_clip_val: null}
        norm 1: {trainer.gradient_clip_val: 1.0}
    claims:
      - text: In training, an RNN's gradient leaps to over ten times its usual size.
        score: gradient/peak
        of: {clipping: none}
        above: 10
      - text: With clipping, it learns better.
        score: test/mse
        of: {clipping: norm 1}
        below: {clipping: none}
    figures:
      norm:
        {table: tensorboard, x: step, y: train/gradient_norm, panels: clipping, of: {seed: 0}, log: y,
         title: "A ReLU RNN on the adding task: the gradient before clipping"}
      loss: {table: tensorboard, x: step, y: val/mse, hue: clipping, log: y, marks: {no memory: 0.167}}
