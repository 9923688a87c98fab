"""What the store holds, and what to do next."""
