# One CUDA GPU; an error if there is none.
trainer:
  accelerator: cuda
  devices: 1
  strategy: auto
