"""What the user asks for: directives, and the handles by which they name parts of a program."""
