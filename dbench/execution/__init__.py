"""From a plan of runs to finished records."""
