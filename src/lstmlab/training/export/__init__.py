"""Runs as ONNX files: what each task's file takes and gives (`graphs`, `forecaster`), and its checked `writing`."""
