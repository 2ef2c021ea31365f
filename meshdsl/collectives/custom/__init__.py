"""Users' own algorithms. Their code runs while planning, and only its checked rounds are kept."""
