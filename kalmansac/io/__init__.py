"""Logs and live sources in, tables out."""
