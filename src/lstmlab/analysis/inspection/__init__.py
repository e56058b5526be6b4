"""What a trained network holds: its gates and memory, or its kernels."""
