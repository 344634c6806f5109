"""Linear systems with quadratic costs and Gaussian noise: control, estimation and fitting."""
