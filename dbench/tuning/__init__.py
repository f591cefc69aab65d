"""`dbench tune`: the same number of trials for every model, and one named rule to choose among them."""
