"""Ranks that meshdsl starts on this machine."""
