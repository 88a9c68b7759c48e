"""Which rows matter under each loss, and what is judged."""
