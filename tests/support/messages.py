"""Writes out-of-memory messages and tracebacks as PyTorch and Python word them. Sizes are in GiB."""

LIBRARIES = "/env/lib/python3.12/site-packages"


def prose(request=2, total=24, free=1, allocated=22, unallocated=0.25, *, own=True, listed=(), allowed=None):
    """Return the message of torch 2.2 and later. This process is named as such if `own` is true, or is its size."""
    own_gib = allocated + unallocated + 0.5 if own is True else own
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request:.2f} GiB. GPU 1 has a total capacity "
        f"of {total:.2f} GiB of which {free:.2f} GiB is free. "
        + "".join(f"Process {pid} has {size:.2f} GiB memory in use. " for pid, size in enumerate(listed, start=700))
        + (f"Including non-PyTorch memory, this process has {own_gib:.2f} GiB memory in use. " if own else "")
        + (f"{allowed:.2f} GiB allowed; " if allowed else "")
        + f"Of the allocated memory {allocated:.2f} GiB is allocated by PyTorch, and {unallocated * 1024:.2f} MiB is "
        "reserved by PyTorch but unallocated. If reserved but unallocated memory is large try setting "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
    )


def traceback(*library_frames):
    """Return a traceback from line 41 of the user's script into frames that are written as `file:function`."""
    lines = ["Traceback (most recent call last):", '  File "/home/zoë/train.py", line 41, in main', "    run()"]
    for file, function in (each.split(":") for each in library_frames):
        lines += [f'  File "{LIBRARIES}/{file}", line 7, in {function}', "    return inner()"]
    return "\n".join(lines) + "\n"


def bar(done, total=5000, label=""):
    return f"\r{label}{100 * done // total:3}%|██▍       | {done}/{total} [01:02<03:04,  1.20it/s]"
