"""From per-document tallies to metrics with intervals."""
