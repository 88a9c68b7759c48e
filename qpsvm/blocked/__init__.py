"""Dense products and factors that go a panel at a time."""
