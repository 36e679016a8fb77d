"""Language models: their folders, the public Generator, and text in and out."""
