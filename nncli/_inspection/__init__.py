"""What `nncli inspect` prints and saves."""
