"""Run-time checks of what was read and compiled, by means that do not share that reading."""
