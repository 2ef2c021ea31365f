"""Find out which loops of a nest can be split, and what each iteration touches."""
