from support.plain_log_folders import plain_log_folders  # noqa: F401
