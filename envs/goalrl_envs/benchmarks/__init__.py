"""These adapters make goal environments of other projects' benchmarks."""
