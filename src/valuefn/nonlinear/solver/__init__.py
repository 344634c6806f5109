"""iLQR and DDP: two compiled passes, and the Python drivers that alternate them."""
