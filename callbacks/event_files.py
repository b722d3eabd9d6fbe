"""Writes TensorBoard's event files, to a folder or a URL, without TensorFlow."""

import io
import re
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from ..core.storage import Place, Url, list_folder
from ..core.uploads import Upload, uploader

FILE_NAME = re.compile(r"events\.out\.tfevents\.(\d+)\.(\d{6})\.reprise")  # seconds and microseconds
UPLOAD_DELAY = 10.0  # seconds; a checkpoint takes the waiting events along at once
UPLOAD_SIZE = 2**20  # an object cannot be appended to, so each upload repeats the file; past this size a new one begins


class EventWriter:
    """Adds events to one of TensorBoard's runs. It holds no file open, and makes none before the first event."""

    def __init__(self, folder: Place) -> None:
        self._folder = folder if isinstance(folder, Url) else folder.absolute()
        matches = filter(None, map(FILE_NAME.fullmatch, list_folder(folder).files))
        self._newest_stamp = max((int(match[1] + match[2]) for match in matches), default=0)
        self._file: Place | None = None
        self._uploaded = b""
        self._restart_step: int | None = None

    def restart_at(self, step: int) -> None:
        """Has TensorBoard drop what it holds from this step on, once there is an event to take its place."""
        self._restart_step = step

    def write(self, event: Event) -> None:
        """Writes at once: if a kill lost an event and spared a later checkpoint, the curve would have a gap."""
        events = [event]
        if self._restart_step is not None:
            restart = SessionLog(status=SessionLog.START)
            events.insert(0, Event(wall_time=event.wall_time, step=self._restart_step, session_log=restart))
        if self._file is None or len(self._uploaded) > UPLOAD_SIZE:
            self._file = self._folder / self._next_file_name()
            self._uploaded = b""
            events.insert(0, Event(wall_time=event.wall_time, file_version="brain.Event:2"))
        self._restart_step = None
        if isinstance(self._file, Url):
            self._uploaded += _as_records(events)
            uploader.submit(Upload(self._file, self._uploaded, delay=UPLOAD_DELAY))
        else:
            _append(self._file, _as_records(events))

    def _next_file_name(self) -> str:
        """TensorBoard reads files in order of name, so this sorts last even if another machine's clock was ahead."""
        self._newest_stamp = max(time.time_ns() // 1000, self._newest_stamp + 1)
        seconds, microseconds = divmod(self._newest_stamp, 10**6)
        return f"events.out.tfevents.{seconds}.{microseconds:06d}.reprise"


def _as_records(events: list[Event]) -> bytes:
    content = io.BytesIO()
    writer = RecordWriter(content)
    for event in events:
        writer.write(event.SerializeToString())
    return content.getvalue()


def _append(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(content)
    except OSError as error:  # a full disk's names no file
        raise OSError(error.errno, error.strerror, str(path)) from None
