"""Pictures of results. They follow the active matplotlib style, take `ax=` and return the axes."""
