"""From tokenizers and text to counts, scores, averages and verdicts."""
