"""Where steps come from: stored models, compiled simulators, and anything run by Python."""
