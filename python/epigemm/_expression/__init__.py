"""What PyTorch's and NumPy's operators mean, in the epilogue language. The tracer and the fusion pass both use it."""
