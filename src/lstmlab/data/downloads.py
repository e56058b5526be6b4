"""Public data sets, fetched once into the user's cache."""

from pathlib import Path

from lstmlab.errors import UserError

_TIMEOUT = 10  # seconds without an answer


def download(url: str, checksum: str, advice: str) -> Path:
    """The path of the cached file. `advice` says what to do instead when it cannot be fetched."""
    import pooch  # slow to import, and seldom needed

    try:
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT)
        return Path(pooch.retrieve(url, checksum, path=pooch.os_cache("lstmlab") / "data", downloader=downloader))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
        raise UserError(f"Could not download {url} ({cause}). {advice}") from error
