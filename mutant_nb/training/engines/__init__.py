"""What learns merges: our own loop, and the libraries' trainers in a child process."""
