"""From audio to transcripts: the recognizer, its engine, and the results."""
