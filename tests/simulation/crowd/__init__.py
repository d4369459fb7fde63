"""Crowds of people who are much like each other, behind one key, through every door."""
