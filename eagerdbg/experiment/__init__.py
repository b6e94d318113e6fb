"""Answers a question by running something again with one thing changed, beside a control."""
