"""The search for the cheapest fleet that meets a target."""
