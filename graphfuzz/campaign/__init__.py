"""Long runs: scheduling, the store, known findings, and the processes that do the work."""
