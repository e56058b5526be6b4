"""Recurrent layers: any cell run over a sequence. Needs only torch and llvmlite."""
