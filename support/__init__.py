"""Development code that the tests and benchmarks share. It is not part of the wheel."""
