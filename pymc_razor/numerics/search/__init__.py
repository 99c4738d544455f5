"""Finding where a density's mass is: its peaks, funnels and tails."""
