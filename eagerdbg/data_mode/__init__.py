"""Input pipelines whose elements know their sources."""
