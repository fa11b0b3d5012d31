"""The one trainer, with its optimisers, schedules, checkpoints and records."""
