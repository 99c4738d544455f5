"""The back end for long runs, which fuses instructions into machine code that works on eight points at once."""
