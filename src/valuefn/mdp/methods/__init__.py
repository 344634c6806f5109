"""The ways to improve values between two certified backups: one file for each."""
