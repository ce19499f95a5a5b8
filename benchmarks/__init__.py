"""The benchmarks that reproduce the results in docs/benchmarks.md."""
