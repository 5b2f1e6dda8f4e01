"""Released names that moved or were superseded. They forward, and add nothing of their own."""

import importlib
import importlib.util
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "mutant_nb.metrics.formulas": "mutant_nb.metrics.catalogue",
    "mutant_nb.reports.lesson": "mutant_nb.experiments.lesson",
    "mutant_nb.reports.models": "mutant_nb.compat.models",
}


class _Moved(MetaPathFinder, Loader):
    """Importing a module by its released path gives the module that it became."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])


sys.meta_path.append(_Moved())
