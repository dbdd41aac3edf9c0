"""Stands in for actions/cache: an exact key wins, then the newest with a prefix, and no key is rewritten."""

import os
import shutil
import sys
from pathlib import Path

STORE = Path(os.environ.get("STAND_IN_CACHES", "no-caches"))
KEY, PATH = os.environ["STAND_IN_KEY"], Path(os.environ["STAND_IN_PATH"]).expanduser()


def restore():
    prefixes = tuple(os.environ["STAND_IN_PREFIXES"].split())
    matches = [entry for entry in STORE.glob("*") if entry.name == KEY or entry.name.startswith(prefixes)]
    if best := max(matches, key=lambda entry: (entry.name == KEY, entry.stat().st_ctime), default=None):
        shutil.copytree(best, PATH, dirs_exist_ok=True)
        with Path(os.environ["GITHUB_OUTPUT"]).open("a") as outputs:
            print(f"cache-hit={str(best.name == KEY).lower()}", file=outputs)


def save():
    # The home folder's cache is that of whoever runs these tests.
    if PATH.is_dir() and not os.environ["STAND_IN_PATH"].startswith("~") and not (STORE / KEY).exists():
        shutil.copytree(PATH, STORE / KEY)


{"restore": restore, "save": save}[sys.argv[1]]()
