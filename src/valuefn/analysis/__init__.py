"""Making sense of a solution: simple rules, close calls and sensitivity."""
