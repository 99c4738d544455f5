"""A model's observations and draws: what identifies them, and their form in ArviZ and Bambi."""
