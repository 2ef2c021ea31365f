"""What the user asks for: directives, and the constraints that they put on a program."""
