"""Filterbanks and their relatives, normalisation and augmentation."""
