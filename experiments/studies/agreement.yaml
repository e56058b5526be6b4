# A few LSTM units hold a subject's number across a clause, and the forget gate drops it for the next subject.
experiment: lstm_agreement
seeds: 5
settings:
  model.draw: false
probe: lstmlab.analysis.probes.cell_state.NumberUnits
claims:
  - text: The LSTM picks the verb that agrees with the subject, whatever nouns come between.
    score: test/accuracy
    above: 0.99
  - text: One unit's state follows the subject's number through the clause.
    score: units/correlation
    above: 0.9
  - text: With the three best such units silenced, agreement is near chance.
    score: units/accuracy_without
    below: 0.65
  - text: With three others silenced, it remains.
    score: units/accuracy_without_others
    above: 0.9
  - text: That unit's forget gate keeps most of its state through the clause.
    score: units/kept_in_clause
    above: 0.5
  - text: It drops the state between the verb and the next subject.
    score: units/kept_between
    below: 0.1
figures:
  units: {picture: units}
