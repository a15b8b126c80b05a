"""GPX tracks, as navigation apps and GPS receivers save them."""

import io
from collections.abc import Iterator
from xml.etree.ElementTree import ParseError, iterparse

from imunet.errors import InputError
from imunet.io.tables.files import File


def gpx_rows(file: File) -> Iterator[list[str | None]]:
    """A header, then each track point."""
    yield ["time", "latitude", "longitude", "speed (m/s)"]
    try:
        for _, point in iterparse(io.BytesIO(file.read())):
            if point.tag.rpartition("}")[2] == "trkpt":
                yield [point.findtext("{*}time"), point.get("lat"), point.get("lon"), point.findtext(".//{*}speed")]
                point.clear()
    except ParseError as error:
        raise InputError(f"the GPX file is cut short or damaged ({error})") from None
