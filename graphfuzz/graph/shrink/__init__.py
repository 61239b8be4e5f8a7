"""Edits that make a graph simpler. Triage keeps those after which it still fails."""
