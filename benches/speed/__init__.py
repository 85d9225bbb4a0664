"""Times trieage beside llama.cpp on the CPU. `benches/run` starts it, and docs/benchmarks.md gives the method."""
