"""What the notebooks that train for themselves start from: text, samples and output folders."""

from mutant_nb.corpus.corpus import sample_bytes, sample_evenly, sample_share
from mutant_nb.corpus.scripts import main_scripts, scripts_of_language
from mutant_nb.errors import require
from mutant_nb.experiments.inputs import (
    check_out,
    listed,
    papers_languages,
    results_folder,
    sample_each,
    training_bytes,
)
from mutant_nb.experiments.lesson import open_lesson
from mutant_nb.experiments.survey import Survey
from mutant_nb.results import save_summary
from mutant_nb.runtime.files import bundled
from mutant_nb.runtime.machine import cores
from mutant_nb.runtime.measure import run_measured
from mutant_nb.runtime.parallel import on_scheduler
from mutant_nb.runtime.progress import progress
from mutant_nb.training.algorithms import ALGORITHMS, find_algorithm
from mutant_nb.training.recipe import shared_settings
