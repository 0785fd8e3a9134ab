"""`manage.py suisha`"""

import argparse
import os
import sys
from typing import Any

from django.core.management.base import BaseCommand

from ...._cli import main


class Command(BaseCommand):
    help = (
        "Runs a command of Suisha's, such as worker, on this project's app. Give none for a list."
    )

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, metavar="COMMAND …")

    def handle(self, *args: str, **options: Any) -> None:
        """Through variables and `sys.argv`, from which a supervisor starts its processes."""
        djangos = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        djangos.add_argument("--settings")
        djangos.add_argument("--pythonpath")
        sys.argv[1:] = djangos.parse_known_args(args)[1]
        os.environ.setdefault("SUISHA_APP", "suisha.django._main:app")
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
        main()
