"""Corpora in their native layouts, turned into data directories. One module a kind, each with `read`."""
