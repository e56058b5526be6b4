# What every run starts from: one GPU if there is one, else the CPU.
seed: 0
trainer:
  accelerator: auto
  devices: 1
  max_epochs: 10
  num_sanity_val_steps: 0
