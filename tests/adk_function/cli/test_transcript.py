from google.genai import types

from adk_function.cli.transcript import format_transcript
from adk_function.models.session import SessionFile, SessionSnapshot


def test_evicted_file_is_listed_as_missing():
    file = SessionFile(name="a.pdf", part=types.Part(), metadata={})
    session = SessionSnapshot("s", "ann", {}, [], [file])
    assert format_transcript(session).endswith("a.pdf, version 0\n  not in the conversation token")
