"""The total until the process ends: discount 1 and no horizon."""
