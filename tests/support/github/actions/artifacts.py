"""Stands in for actions/upload-artifact and actions/download-artifact."""

import fnmatch
import io
import json
import os
import sys
import zipfile
from pathlib import Path
from urllib.parse import quote
from urllib.request import Request, urlopen

STORE = f"{os.environ['STAND_IN_STORAGE']}/runs/{os.environ['GITHUB_RUN_ID']}"
NAME = os.environ["STAND_IN_NAME"]
PATH, *EXCLUDED = (Path(line.removeprefix("!")) for line in os.environ["STAND_IN_PATH"].splitlines())


def upload():
    root, files = (PATH.parent, [PATH]) if PATH.is_file() else (PATH, list(PATH.rglob("*")))
    names = [
        file.relative_to(root)
        for file in files
        if file.is_file() and not any(map(file.is_relative_to, EXCLUDED))
    ]
    if os.environ["STAND_IN_HIDDEN"] != "true":
        names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.write(root / name, name)
    if names:
        url = f"{STORE}/{quote(NAME)}?overwrite={os.environ['STAND_IN_OVERWRITE']}"
        with urlopen(Request(url, data.getvalue(), method="PUT")) as reply:
            Path(os.environ["GITHUB_OUTPUT"]).write_text(f"artifact-id={json.load(reply)['id']}\n")


def download():
    names = [NAME] if NAME else fnmatch.filter(json.load(urlopen(STORE)), os.environ["STAND_IN_PATTERN"])
    for name in names:
        data = urlopen(f"{STORE}/{quote(name)}").read()
        zipfile.ZipFile(io.BytesIO(data)).extractall(PATH / name if len(names) > 1 else PATH)


{"upload": upload, "download": download}[sys.argv[1]]()
