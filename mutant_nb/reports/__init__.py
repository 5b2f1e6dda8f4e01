"""What the report notebooks use."""

from mutant_nb.reports.ablations import run_ablations
from mutant_nb.reports.benchmark import run_benchmark
from mutant_nb.reports.dashboard import open_dashboard
from mutant_nb.reports.markup import table
from mutant_nb.reports.notebook import check_parameters, open_report
from mutant_nb.reports.speed import open_bench
from mutant_nb.reports.survey import Survey

__all__ = [
    "Survey",
    "check_parameters",
    "open_bench",
    "open_dashboard",
    "open_report",
    "run_ablations",
    "run_benchmark",
    "table",
]
