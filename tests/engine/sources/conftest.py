from support.small_sample import sample  # noqa: F401
