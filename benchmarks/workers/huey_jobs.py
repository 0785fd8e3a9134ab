"""Huey on SQLite, in WAL mode and with Suisha's own level of syncing."""

import os

from huey import SqliteHuey
from work import TEMPLATE, plain, producing

huey = SqliteHuey(filename=os.path.join(os.environ["FOLDER"], "huey.sqlite3"), fsync=False)
notify = huey.task(name="notify")(plain)

if __name__ == "__main__":
    notify(0, TEMPLATE, False)
    with producing() as numbers:
        for n in numbers:
            notify(n, TEMPLATE, False)
