"""Name the exit codes other than success."""

CHECK_FAILED = 1
UNUSABLE = 2  # This is for bad usage, as in click, or an unreadable file.
INTERNAL = 70  # This is for a bug in nncli. It is EX_SOFTWARE of sysexits.h.
INTERRUPTED = 130  # This is how a shell reports Ctrl-C.
