"""Whole models under plain torch.compile and with backend="epigemm": python -m bench.models --help."""
