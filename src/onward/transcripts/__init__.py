"""Conversations saved as files: message lists, request bodies and agents' session logs."""

from onward.transcripts.read import Transcript, read_transcript

__all__ = ["Transcript", "read_transcript"]
