"""The pass over Inductor's graphs. It starts in `graph_pass`, and docs/architecture.md lists its steps."""
