"""Turns results into text, tables and reports, for both front ends."""
