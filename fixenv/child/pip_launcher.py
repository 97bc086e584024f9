"""A program: runs pip, and prints the status and some headers of each answer that pip gets.

pip shows neither, yet they tell a login page from a wheel, and a changed file from a cached one.
Only the standard library is hooked, so that no version of pip can break on this.
"""

import os
import sys
from typing import Any

MARK = "fixenv-answer "
_HEADERS = (
    *("content-length", "content-type", "transfer-encoding", "accept-ranges"),
    *("etag", "last-modified", "date"),
)
_LONGEST_WAIT = 60


def main() -> None:
    # Python has put this file's folder first, where fixenv's modules could hide pip's imports.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != here]
    import http.client
    import json
    import logging
    import runpy

    begin = http.client.HTTPResponse.begin

    def begin_and_tell(self: http.client.HTTPResponse) -> None:
        begin(self)
        headers = {name: self.headers[name] for name in _HEADERS if name in self.headers}
        print(MARK + json.dumps([self.status, headers]), flush=True)
        wait = self.headers.get("retry-after", "").strip()
        if not (wait.isdecimal() and int(wait) <= _LONGEST_WAIT):
            # pip would sleep for as long as it is told to, which can be hours.
            del self.headers["retry-after"]

    make_record = logging.getLogRecordFactory()

    def with_hash(*arguments: Any, **options: Any) -> logging.LogRecord:
        # A page in JSON has its hashes apart from its addresses, and pip does not log them.
        record = make_record(*arguments, **options)
        if str(record.msg).startswith("Found link") and isinstance(record.args, tuple):
            kind, digest = (getattr(record.args[0], name, None) for name in ("hash_name", "hash"))
            if kind and digest:
                record.msg, record.args = f"{record.getMessage()}, hash: {kind}={digest}", ()
        return record

    # Not a filter on pip's logger: asking for that here would make it of the wrong class.
    logging.setLogRecordFactory(with_hash)
    http.client.HTTPResponse.begin = begin_and_tell  # type: ignore[method-assign]
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
