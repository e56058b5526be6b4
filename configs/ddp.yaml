# Every GPU, or two CPU processes if there is none; under torchrun or SLURM, the processes that they start.
trainer:
  strategy: ddp
  devices: auto
