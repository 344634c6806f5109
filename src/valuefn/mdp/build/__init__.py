"""From a caller's arrays, functions or tables to checked storage."""
