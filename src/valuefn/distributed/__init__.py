"""One MDP solved by several processes with MPI, each holding a block of its states."""
