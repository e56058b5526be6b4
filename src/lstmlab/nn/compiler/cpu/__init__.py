"""The CPU emitter: a Program becomes vector machine code, through LLVM."""
