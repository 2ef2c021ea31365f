"""A schedule as a transform script: its statements, the mechanics behind them, a writer and a reader."""
