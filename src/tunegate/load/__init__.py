"""The load generator: sends a workload to an OpenAI-compatible server and times the streams."""
