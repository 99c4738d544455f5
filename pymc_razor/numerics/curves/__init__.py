"""One integral at many sample sizes, as the razor needs it."""
