"""Monte Carlo estimates of an integral: Markov moves, SMC, the bridge and importance sampling."""
