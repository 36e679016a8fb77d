"""What the operating system gives this process."""
