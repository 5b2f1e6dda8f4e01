"""What the report notebooks use."""

from mutant_nb.reports.benchmark import run_benchmark
from mutant_nb.reports.markup import table
from mutant_nb.reports.notebook import check_parameters, open_report

__all__ = ["check_parameters", "open_report", "run_benchmark", "table"]
