"""A weekly job: honour the requests, follow the table, and export the proof. It is safe to run twice.

    python weekly_job.py RUN TABLE REQUESTS OUT [options of `poul sync`]

REQUESTS lists everyone who has asked to be forgotten, one name on each line. It may grow or begin afresh
each week, because a request that is logged already is not logged again. OUT gets the receipts, the export
for the auditor, and the site from which people check their receipts.

A step that fails does not stop the others, so a bad table holds up no erasure. The job then exits with 1.
"""

import subprocess
import sys
from pathlib import Path


def poul(*arguments: object) -> bool:
    return subprocess.run([sys.executable, "-m", "poul", *map(str, arguments)], check=False).returncode == 0


def weekly_job(run: str, table: str, requests: str, out: Path, *options: str) -> bool:
    receipts = ["--receipts", out / "receipts"]
    # Someone who is not in the table yet gets a receipt too, and stays out when they arrive.
    logged = poul("forget", run, "--owners-from", requests, "--ignore-unknown", "--defer", *receipts)
    synced = poul("sync", run, table, *options)  # one training covers the requests and the changes
    # It has nothing left to do, unless the table was refused or the register has other runs.
    honoured = poul("forget", run, *receipts)
    exported = poul("export", run, "--out", out / "export.zip")
    published = poul("publish", run, "--out", out / "site")
    return all([logged, synced, honoured, exported, published])


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    sys.exit(0 if weekly_job(*sys.argv[1:4], Path(sys.argv[4]), *sys.argv[5:]) else 1)
