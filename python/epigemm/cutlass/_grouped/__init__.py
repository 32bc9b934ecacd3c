"""How a `GroupedGemm` runs on PyTorch's tensors: entries joined into one launch, and the others with little Python."""
