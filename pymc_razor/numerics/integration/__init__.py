"""From a target density to its integral: the survey, the routes, the checks and their loop."""
