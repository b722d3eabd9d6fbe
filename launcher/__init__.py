"""`reprise run`, `reprise check` and `reprise.auto_resume`, which make a script resume without edits."""
