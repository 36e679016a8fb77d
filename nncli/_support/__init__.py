"""Make what `nncli validate-support` prints, and the operator table of the docs."""
