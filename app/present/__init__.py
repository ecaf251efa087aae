"""Turns results into words, tables and reports, for both front ends."""
