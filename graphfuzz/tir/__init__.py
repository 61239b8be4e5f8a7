"""Low-level cases: a TVM function, its schedule and its passes. None of this imports TVM."""
