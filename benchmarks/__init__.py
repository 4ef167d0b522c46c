"""freshrec beside its peers, and under faults. `python -m benchmarks --help` lists the sections."""
