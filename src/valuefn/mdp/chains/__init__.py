"""The linear system ``v = r + discount * P v`` of one policy, and ways to solve it."""
