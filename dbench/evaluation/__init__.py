"""From a trained model to a Representation and its scores."""
