"""Live memory readings, and peaks from the allocator."""
