"""A linear layer with cross-entropy, computed without the logits."""
