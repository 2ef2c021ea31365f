"""Collective communication: from a spec of who holds and who needs what, to priced rounds of messages.

A CommSpec is decomposed into a CommProblem. Each candidate algorithm turns that into SizedRounds, which
CollectiveRounds cuts into the messages that are priced, shown and compiled.
"""
