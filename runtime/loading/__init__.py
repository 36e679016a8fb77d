"""From a parsed model to segments for the backends."""
