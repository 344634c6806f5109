"""Control of nonlinear systems: tracing, linearisation, iLQR and DDP, and MPC."""
