"""Makes the figures of docs/performance.md and the README from the runs that bench/measured keeps."""
