"""Arrays of every library, their element types, and the views that make them 4-bit or scaled operands."""
