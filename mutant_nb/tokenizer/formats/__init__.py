"""Tokenizers as files and folders."""
