"""Other systems on the same workloads. `benchmarks.compare` runs each script in an environment of its own."""
