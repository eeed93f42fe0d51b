import json

from hypothesis import given
from hypothesis import strategies as st

from adk_function.models import json_parsing
from adk_function.models.json_parsing import JsonSize


def test_json_size_ignores_delimiters_inside_strings(monkeypatch):
    monkeypatch.setattr(json_parsing, "BLOCK_BYTES", 3)

    @given(st.lists(st.text('aaaa\n"\\,[{'), min_size=1))
    def check_strings(strings):
        text = json.dumps([{"key": string} for string in strings]).encode()
        assert JsonSize.measure(text) == (len(text), 4 * len(strings), len(strings))

    check_strings()
