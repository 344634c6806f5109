"""Results for the eye: plots, a report and notebook output."""
