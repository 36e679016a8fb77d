from support.each_set import on_cpu  # noqa: F401 - a fixture
