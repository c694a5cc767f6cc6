"""What several roles need: config, specs, networks, records and timers."""
