"""What the compiler turns a graph into."""


class Unbatchable(Exception):
    """The graph has a loop, or a shape that changes from point to point."""
