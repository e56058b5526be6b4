"""Public data sets, fetched once into the user's cache."""

from pathlib import Path

from lstmlab.errors import UserError

_PATIENCE = 10  # seconds without an answer


def download(url: str, checksum: str, advice: str) -> Path:
    """`advice` says what to do instead when the file cannot be had."""
    import pooch  # slow to import, and seldom needed

    try:
        downloader = pooch.HTTPDownloader(timeout=_PATIENCE)
        return Path(pooch.retrieve(url, checksum, path=pooch.os_cache("lstmlab") / "data", downloader=downloader))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
        raise UserError(f"Could not download {url} ({cause}). {advice}") from error
