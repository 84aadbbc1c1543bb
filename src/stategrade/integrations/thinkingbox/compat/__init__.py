"""ThinkingBox's own commands, config files and result files, over our runner."""
