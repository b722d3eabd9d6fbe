import zipfile
from pathlib import Path


def files_holding(text, folder):
    """The files under `folder` that have `text` in them, packed or not."""

    def unpacked(path):
        yield path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())

    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return [path for path in files if any(str(text).encode() in content for content in unpacked(path))]
