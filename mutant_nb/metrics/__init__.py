"""From counts to scores, averages and paired tests. The notebooks use these names."""

from mutant_nb.metrics.averages import averaged, macro_average
from mutant_nb.metrics.catalogue import MODEL_METRICS, described
from mutant_nb.metrics.compare import paired
from mutant_nb.metrics.leaderboard import without_vocabulary
from mutant_nb.metrics.scoring import with_intervals
