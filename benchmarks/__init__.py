"""The benchmark suites. docs/benchmarks.md says how to run them and what they measure."""
