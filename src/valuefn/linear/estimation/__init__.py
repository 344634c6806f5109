"""What observations tell of a linear system: its states, its matrices and its noise."""
