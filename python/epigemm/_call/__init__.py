"""`gemm` and `plan`: from a call to a plan, and running it."""
