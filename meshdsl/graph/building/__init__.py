"""The builder with which front ends make a function of statements on buffers."""
