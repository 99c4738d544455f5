"""How a Jeffreys prior is kept in a model, and how a model is rebuilt around one."""
