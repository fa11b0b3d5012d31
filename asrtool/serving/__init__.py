"""A server for OpenAI's transcription API."""
