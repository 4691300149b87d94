"""Small helpers for paths, processes and text, which know nothing of evaluation."""
