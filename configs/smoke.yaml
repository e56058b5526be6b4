# A few batches, to see that an experiment runs. Its scores mean nothing.
trainer:
  max_epochs: 1
  limit_train_batches: 2
  limit_val_batches: 2
  limit_test_batches: 2
