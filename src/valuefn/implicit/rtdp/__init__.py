"""Real-time dynamic programming: search from the start, and prove bounds on its value."""
