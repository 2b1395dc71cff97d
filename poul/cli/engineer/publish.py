from pathlib import Path

import click

from poul.cli.auditor.options import limit_option
from poul.cli.output import directory, emit, existing_path, json_option, warn
from poul.protocol.limits import Limits
from poul.protocol.wording import counted


@click.command()
@click.argument("path", metavar="RUN", type=existing_path)
@click.option("--out", type=directory, help="The site's folder. It can hold several runs.")
@click.option("--url", help="The address of that folder. The run remembers it, and later receipts name it.")
@limit_option
@json_option
def command(path: Path, out: Path | None, url: str | None, limits: Limits, as_json: bool) -> None:
    """Write the files from which people check their receipts, for any web server or bucket.

    Run it again after each request and release. It writes only what is new. RUN may also be a log.bin.
    """
    from poul.protocol.files.site import folder_of
    from poul.store.paths import Paths
    from poul.store.site import remember_site, remembered_site
    from poul.support.publishing import PublishedLog, site_address, write_earlier, write_site

    is_run, address = Paths(path).private.is_dir(), None if url is None else site_address(url)
    if not (out or address):
        raise click.UsageError("give --out for the site's folder, --url for its address, or both")
    if address and not is_run:
        raise click.UsageError(f"only a run can remember --url, and {path} is none")
    if out and is_run and out.resolve().is_relative_to(path.resolve()):
        raise click.UsageError("the site is public and the run is not, so --out must lie outside the run")
    log = PublishedLog(Paths(path).log if path.is_dir() else path, limits)
    written, summary = write_site(log, out) if out else [], []
    written += write_earlier(path, out, limits) if out else []
    folder = out and out / folder_of(log.head.origin)
    if folder:
        summary.append(
            f"Published {log.head.size:,} entries in {folder}: {counted(len(written), 'new file')}."
        )
        summary.append(f"Serve {out} with the header `Access-Control-Allow-Origin: *`.")
    if address:
        remember_site(path, address)
    if address := remembered_site(path):
        summary.append(f"New receipts name {address}")
    if is_run and not (address or "").lower().startswith("https:"):
        plain = f"{address} is not an HTTPS address, so an auditor's page on HTTPS may be unable to read it"
        warn([plain if address else "new receipts name no site; give its HTTPS address with --url"])
    emit(as_json, {"folder": folder, "url": address, "head": log.head.note, "written": written}, summary)
