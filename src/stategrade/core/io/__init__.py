"""Read text, JSON and YAML from users' files, and write outputs safely."""
