"""Rewrite a Python function so that its control flow and its calls go through a runtime, as AutoGraph does.

On plain values the rewritten function does what the original does.
"""
