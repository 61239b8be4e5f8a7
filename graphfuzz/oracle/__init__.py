"""From what was expected and what happened, a verdict."""
