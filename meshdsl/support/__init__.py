"""What all packages share and nothing here is about meshes: files, caches, child processes and limits."""
