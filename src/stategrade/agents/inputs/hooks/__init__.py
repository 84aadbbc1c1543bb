"""Code that runs inside an agent's process and logs the files that it uses."""
