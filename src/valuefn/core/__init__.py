"""What every family of problems shares: errors, checks, limits, threads and compilation."""
