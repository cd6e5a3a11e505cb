"""What any layer may use: processes, signals, locks, files, clocks, secrets and the site's variables."""
