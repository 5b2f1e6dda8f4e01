"""Files, the cache, executors, progress and compilation."""
