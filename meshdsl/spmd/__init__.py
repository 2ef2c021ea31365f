"""The partitioned program: the steps that every rank runs."""
