"""Change a tokenizer that a model was trained with: extend it, or prune it."""
