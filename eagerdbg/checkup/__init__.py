"""`eagerdbg check SCRIPT`: finds the silent faults of an unchanged script in a short run."""
