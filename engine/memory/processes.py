"""Reads how much RAM the whole machine uses, and which processes use the most."""

import heapq

import psutil

from weighbridge.engine.api.results.watching import ProcessRam, RamUse

_MAX_PROCESSES = 6


def ram_use() -> RamUse:
    readable = (each.info for each in psutil.process_iter(["pid", "name", "memory_info"]) if each.info["memory_info"])
    processes = (ProcessRam(each["pid"], each["name"] or "unknown", each["memory_info"].rss) for each in readable)
    largest = heapq.nlargest(_MAX_PROCESSES, processes, key=lambda process: process.resident_bytes)
    memory = psutil.virtual_memory()
    return RamUse(memory.total - memory.available, memory.total, tuple(largest))
