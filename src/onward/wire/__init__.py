"""The providers' formats: reading and writing requests, replies, streams and errors."""
