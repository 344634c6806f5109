"""The files of the POMDP field: .pomdp, .mdp and .pomdpx models, and their policies."""
