"""`sweep --search`: which combinations to try, and what the tries have shown."""
