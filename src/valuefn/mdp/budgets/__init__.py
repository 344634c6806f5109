"""The best policy that keeps within budgets."""
