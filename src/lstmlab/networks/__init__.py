"""Plain nn.Modules. Nothing here imports Lightning."""
