"""Devices, optimisers and schedules."""
