"""Says why a winner wins, and what to try next."""
