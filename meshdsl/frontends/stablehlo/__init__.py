"""StableHLO, as JAX writes it, to the tensor IR. jaxlib only parses it, and `tensor.ops` builds each op."""
