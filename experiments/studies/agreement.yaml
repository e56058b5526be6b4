# A few LSTM units hold a subject's number across a clause, and the forget gate drops it for the next subject.
experiment: lstm_agreement
probe: lstmlab.analysis.probes.cell_state.NumberUnits
seeds: [10, 11, 12, 13, 14]  # the settings were chosen with seeds 0 to 4
settings:
  model.draw: false
vary:
  model.optimization.weight_decay: [0, 0.1]
claims:
  - text: The LSTM picks the verb that agrees with the subject, whatever nouns come between.
    score: test/accuracy
    above: 0.99
  - text: With weight decay, silencing the three units that best follow the number brings agreement near chance.
    score: units/accuracy_without
    of: {weight_decay: 0.1}
    below: 0.65
    why: >-
      Our setting is at fault, in silencing exactly three. On some seeds other units carry a part of the number.
  - text: Silencing three others leaves it.
    score: units/accuracy_without_others
    of: {weight_decay: 0.1}
    above: 0.9
  - text: Three units carry it without weight decay too.
    score: units/accuracy_without
    of: {weight_decay: 0}
    below: 0.65
    why: >-
      Our setting is at fault, in silencing exactly three. On some seeds other units carry a part of the number.
  - text: One unit's state alone follows the subject's number through the clause.
    score: units/correlation
    above: 0.9
    why: >-
      Our claim is at fault. The article says only that the state holds the number, and many runs spread it over a
      few units.
  - text: The best unit's forget gate keeps most of its state through the clause.
    score: units/kept_in_clause
    above: 0.5
    why: >-
      The article's picture is too tidy. A unit may also hold the number by writing it again at each word, and then
      its forget gate can leak.
  - text: It drops the state between the verb and the next subject.
    score: units/kept_between
    below: 0.1
    why: >-
      The article's picture is too tidy. A unit may also write the new number over the old, without wiping it first.
figures:
  units: {picture: units, of: {weight_decay: 0.1}}
  silenced:
    {x: weight_decay, y: [units/accuracy_without, units/accuracy_without_others], marks: {chance: 0.5},
     title: "Agreement with the three best units silenced, and with three others"}
