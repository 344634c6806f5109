"""MDPs that are given by a function for what happens next."""
