"""How much memory a process holds, for `--max-memory`."""

import mmap


def resident(pid: int) -> int:
    """Returns the bytes that the process has in RAM now, or 0 if that is unknown.

    Only Linux tells. `getrusage` would not do: it gives a peak, which a child inherits.
    """
    try:
        with open(f"/proc/{pid}/statm") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


def excess(pid: int, most: int | None) -> str:
    """Says in words that the process is past the limit, or returns "" if it is not."""
    if not most or (size := resident(pid)) <= most:
        return ""
    return f"holds {size / 2**20:,.0f} MiB, which is past --max-memory {most / 2**20:g}M"
