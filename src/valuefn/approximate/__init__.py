"""Values that are linear in features: fitted value iteration and the approximate LP."""
