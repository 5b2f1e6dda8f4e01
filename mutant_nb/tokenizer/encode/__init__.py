"""Compiled and random ways to cut and encode text."""
