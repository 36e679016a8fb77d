"""Exit codes other than success."""

CHECK_FAILED = 1
UNUSABLE = 2  # bad usage or an unreadable file; click uses it too
INTERNAL = 70  # a bug in nncli; EX_SOFTWARE of sysexits.h
INTERRUPTED = 130  # as a shell reports Ctrl-C
