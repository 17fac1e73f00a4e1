"""Time generated controllers against Fatrop and acados. Run `python -m benchmarks --help` in the project root."""
