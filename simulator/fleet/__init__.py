"""Servers as pools of replicas: which are running, where each request goes, and what a controller changes."""
