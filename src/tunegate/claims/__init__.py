"""Claims as values. Each judges evidence, and starts nothing."""
