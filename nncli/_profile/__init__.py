"""What `nncli profile` prints and saves."""
