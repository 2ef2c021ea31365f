"""Read each op of a source function as statements on buffers."""
