# The error-signal equations of the RNN and the peephole LSTM give the true gradient; the truncated ones do not.
# The equations are in src/lstmlab/analysis/bptt.py.
probe: lstmlab.analysis.probes.gradient_check.GradientCheck
seeds: 5
vary:
  probe.equations: [rnn, peephole, truncated]
  probe.against: [autograd, fused, differences]
claims:
  - text: The equations agree with autograd, which truncates where the cell says so.
    score: error
    of: {against: autograd}
    below: 1.0e-12
  - text: They agree with the fused kernels, to float32's precision.
    score: error
    of: {against: fused}
    below: 1.0e-5
  - text: The full equations give the true gradient.
    score: error
    of: {equations: [rnn, peephole], against: differences}
    below: 1.0e-6
  - text: The truncated gradient of 1997 is not the true one.
    score: error
    of: {equations: truncated, against: differences}
    above: 0.01
  - text: It still points downhill.
    score: cosine
    of: {equations: truncated, against: differences}
    above: 0
figures:
  error: {x: equations, y: error, hue: against, log: y, title: Relative error of the hand-written gradient}
