"""Finding where a density's mass is: its peaks, ridges, funnels and tails."""
