"""Each contender's own environment, made on first use. All have the same Python."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
HOME = ROOT / ".venv-peers"
PACKAGES = {
    "suisha": [
        "--constraint",
        f"{ROOT}/requirements-dev.txt",
        "--editable",
        f"{ROOT}[postgres,redis]",
        "aiohttp",  # For the first release, which is measured in this environment too.
    ],
    "suisha-celery": [
        *("--constraint", f"{ROOT}/requirements-dev.txt"),
        *("--editable", f"{ROOT}[celery]"),
    ],
    "suisha-outbox": [
        *("--constraint", f"{ROOT}/requirements-dev.txt"),
        *("--editable", f"{ROOT}[django,sqlalchemy]", "psycopg[binary]"),
    ],
    "boto3": ["--constraint", f"{ROOT}/requirements-dev.txt", "boto3"],
    "celery": ["celery[sqs]==5.7.0"],
    "celery-redis": ["celery[redis,sqs]==5.7.0"],
    "dbos": ["dbos==3.9.0"],
    "dramatiq": ["dramatiq==2.2.1", "dramatiq-sqs==0.4.4"],
    "fanferro": ["fanferro[msgspec]==0.5.0", "uvloop"],
    "huey": ["huey==3.5.5"],
    "procrastinate": ["procrastinate==3.10.0", "psycopg[binary,pool]", "uvloop"],
    "taskiq": ["taskiq==0.13.0", "taskiq-aio-sqs==2.1.1", "uvloop"],
    "temporal": ["temporalio==1.35.0"],
}
NODE_MODULES = HOME / "node" / "node_modules"


def python(name: str) -> str:
    """The environment's interpreter: 3.12 unless this one is later, since fanferro needs that."""
    folder = HOME / name
    interpreter, stamp, wanted = f"{folder}/bin/python", folder / "installed", str(PACKAGES[name])
    if not stamp.exists() or stamp.read_text() != wanted:
        base = sys.executable if sys.version_info >= (3, 12) else "python3.12"
        subprocess.run([base, "-m", "venv", folder], check=True, env=os.environ | _PYENV)
        subprocess.run([interpreter, "-m", "pip", "install", "-qq", *PACKAGES[name]], check=True)
        stamp.write_text(wanted)
    return interpreter


def node() -> str:
    if not (NODE_MODULES / "sqs-consumer").exists():
        install = ["npm", "install", "--silent", "--prefix", NODE_MODULES.parent]
        subprocess.run([*install, "sqs-consumer@14.2.8"], check=True)
    return "node"


_PYENV = {"PYENV_VERSION": "3.12"}
