"""The desktop window. Imports run downwards through these layers:

`launch`, `main_window`, `shell`, `panels`, `charts` and `forms`, `widgets`, `engine_client` and `theme`.
"""
