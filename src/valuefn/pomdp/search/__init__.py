"""The anytime point-based solver: trials through beliefs, between two proved bounds."""
