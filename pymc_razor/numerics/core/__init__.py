"""What all the algorithms share: target densities, budgets, proposals and small numerical tools."""
