"""Runs the benchmarks and reports them; benchmarks/run starts it."""
