"""Widgets for Jupyter. They need a running kernel."""

from mutant_nb.widgets.app import playground

__all__ = ["playground"]
