"""Loop optimisations of one rank's part of a nest kernel. They keep its results bit for bit."""
