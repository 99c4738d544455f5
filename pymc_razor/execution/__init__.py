"""How work is carried out: progress bars, threads and executors."""
