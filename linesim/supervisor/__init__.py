"""Starting, monitoring and restarting the services of a line."""
