"""The sharded replay service. It needs neither Ray nor torch."""
