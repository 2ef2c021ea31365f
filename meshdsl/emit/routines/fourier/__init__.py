"""The parts of the routine in `fft.py`: its blocks of lines, their copies and their butterflies."""
