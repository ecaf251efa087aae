"""Reads the settings of a run from a training config, and writes changes back in the same format. It needs no torch.

`loading` turns a file into keys and values. `tools` finds whose keys they are, and that tool's module reads them into a
`Reading`. `changes` goes the other way.
"""
