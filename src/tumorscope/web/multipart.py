"""Streaming a multipart request to disk, with one open file at a time.

Starlette's form parser keeps a descriptor for every part over 1 MB, and every smaller part in
memory, until the request ends.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import anyio
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.exceptions import HTTPException
from starlette.requests import Request

from tumorscope.web.uploads import UploadedFile, build_relative_path

NO_FILES_MESSAGE = "The request has no file. Send multipart/form-data, as curl -F files=@scan does."


class _PartWriter:
    """The parser's callbacks. Parts without a file name are discarded."""

    def __init__(self, directory: Path, max_file_count: int) -> None:
        self.files: list[UploadedFile] = []
        self.is_complete = False
        self._directory = directory
        self._max_file_count = max_file_count
        self._header_name = b""
        self._header_value = b""
        self._file_name: bytes | None = None
        self._stream: BinaryIO | None = None

    def append_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def append_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def finish_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._file_name = parse_options_header(self._header_value)[1].get(b"filename")
        self._header_name = self._header_value = b""

    def open_part(self) -> None:
        if self._file_name is None:
            return
        if len(self.files) == self._max_file_count:
            raise HTTPException(
                400, f"The upload is past the limit of {self._max_file_count:,} files."
            )
        name = self._file_name.decode(errors="replace") or "upload"
        self._file_name = None
        relative_path = build_relative_path(name)
        path = self._directory / relative_path
        try:
            self._stream = _create_file(path)
        except (FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError):
            # The name was sent before, as a file or as a directory.
            path = self._directory / f"~{len(self.files)}" / relative_path
            self._stream = _create_file(path)
        self.files.append(UploadedFile(name, path))

    def write_data(self, data: bytes, start: int, end: int) -> None:
        if self._stream is not None:
            self._stream.write(data[start:end])

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()

    def finish_body(self) -> None:
        self.is_complete = True


async def receive_files(
    request: Request, directory: Path, max_file_count: int
) -> list[UploadedFile]:
    """Write the files of `request` into `directory`, and return them in the order sent.

    Raises:
        HTTPException: 400 if the body is not complete multipart data with 1 to `max_file_count`
            files.
    """
    content_type, options = parse_options_header(request.headers.get("content-type"))
    if content_type != b"multipart/form-data" or b"boundary" not in options:
        raise HTTPException(400, NO_FILES_MESSAGE)
    with closing(_PartWriter(directory, max_file_count)) as writer, _wrap_parser_errors():
        parser = MultipartParser(
            options[b"boundary"],
            {
                "on_header_field": writer.append_header_name,
                "on_header_value": writer.append_header_value,
                "on_header_end": writer.finish_header,
                "on_headers_finished": writer.open_part,
                "on_part_data": writer.write_data,
                "on_part_end": writer.close,
                "on_end": writer.finish_body,
            },
        )
        async for chunk in request.stream():
            await anyio.to_thread.run_sync(parser.write, chunk)
    if not writer.is_complete:
        raise HTTPException(400, "The upload ends before its closing multipart boundary.")
    if not writer.files:
        raise HTTPException(400, NO_FILES_MESSAGE)
    return writer.files


def _create_file(path: Path) -> BinaryIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("xb")


@contextmanager
def _wrap_parser_errors() -> Iterator[None]:
    try:
        yield
    except FormParserError as error:
        raise HTTPException(400, f"The upload is not valid multipart data: {error}") from error
