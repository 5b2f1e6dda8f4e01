"""From counts to scores, averages and verdicts. The notebooks use these names."""

from mutant_nb.metrics.averages import averaged, macro_average
from mutant_nb.metrics.catalogue import MODEL_METRICS, described
from mutant_nb.metrics.compare import standings, verdicts
from mutant_nb.metrics.evaluate import with_intervals
from mutant_nb.metrics.intervals import bounds_of_means
from mutant_nb.metrics.rank import without_vocabulary
from mutant_nb.results import KEPT, SCHEMA, TRAINED_ON_IT
