"""Run a wavefront on several ranks: its rows are cut among them, and its tiles alternate with messages."""
