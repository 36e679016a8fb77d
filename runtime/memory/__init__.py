"""This package owns a loaded network's weights, and plans where its buffers lie in an arena."""
