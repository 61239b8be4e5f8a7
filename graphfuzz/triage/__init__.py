"""From a failing case to a finding: confirm, reduce, blame and name it. Knows no kind of case."""
