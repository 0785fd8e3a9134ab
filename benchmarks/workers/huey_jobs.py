"""Huey on SQLite: as it comes, or with syncing to disk turned off."""

import os

from huey import SqliteHuey
from work import TEMPLATE, plain, producing

file = os.path.join(os.environ["FOLDER"], "huey.sqlite3")
huey = SqliteHuey(filename=file, fsync=False if os.getenv("UNSYNCED") else None)
notify = huey.task(name="notify")(plain)

if __name__ == "__main__":
    notify(0, TEMPLATE, False)
    with producing() as numbers:
        for n in numbers:
            notify(n, TEMPLATE, False)
