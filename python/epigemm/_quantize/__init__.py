"""Making quantised operands: from real values, and from checkpoints."""
