"""What a trainer is fed: weights on languages and scripts."""
