"""Pipeline parallelism: cut a network's layers into stages, and its batch into microbatches."""
