import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adk_function.slack.mrkdwn import convert_markdown, measure_length, split_mrkdwn

LINK = re.compile(r"<(?:https?://|mailto:)[^<>]*>")


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("# A **b**\r\n\r\n**c** *d* ~~e~~ `<f>`", "*A b*\n\n*c* _d_ ~e~ `&lt;f&gt;`"),
        ("**a\nb**", "*a*\n*b*"),
        ("- a\n  - b\n\n3. c\n4. d", "• a\n    • b\n\n3. c\n4. d"),
        ("1. Run:\n   ```sh\n   a\n     b\n   ```", "1. Run:\n```\na\n  b\n```"),
        ("> a\n> b", "> a\n> b"),
        ("```py\n**a** <@U1>\n```", "```\n**a** &lt;@U1&gt;\n```"),
        ("|a|b|\n|-|-|\n|ccc|[d](http://e)|", "```\na   | b\nccc | d (http://e)\n```"),
        ("[a > b](https://c.example/?d&e|f)", "<https://c.example/?d&amp;e%7Cf|a &gt; b>"),
        ("![a](https://b.example/c.png)", "<https://b.example/c.png|a>"),
        ("(See https://a.example/b_(c).)", "(See <https://a.example/b_(c)>.)"),
        ("<!channel> &lt;!here&gt; <@U1>", "&lt;!channel&gt; &lt;!here&gt; &lt;@U1&gt;"),
        ("[a](!channel) [b](@U1) [c](#C1)", "a (!channel) b (@U1) c (#C1)"),
        ("<div>a_b_c 2 * 3</div>", "&lt;div&gt;a_b_c 2 * 3&lt;/div&gt;"),
    ],
)
def test_convert_markdown(markdown, expected):
    assert convert_markdown(markdown) == expected


@pytest.mark.parametrize(
    "markdown", [">" * 500 + "text", "*" * 5000 + "text" + "*" * 5000], ids=len
)
def test_deep_nesting_keeps_the_text(markdown):
    assert "text" in convert_markdown(markdown)


def test_split_code_block_is_closed_and_reopened():
    lines = [f"    line {index}" for index in range(1000)]
    messages = split_mrkdwn(convert_markdown("\n".join(["```", *lines, "```"])))
    assert len(messages) > 1
    assert all(text.startswith("```\n") and text.endswith("\n```") for text in messages)
    assert [line for text in messages for line in text.split("\n")[1:-1]] == lines


FRAGMENTS = [
    *("<!channel>", "<@U1>", "[a](!here)", "&", "&lt;", "<", ">", "`", "```", "**", "|", "- "),
    *("\n", "\n\n", " ", "\n```\n", "Z", "Z" * 1400, "Z " * 700, "😀" * 900, "&" * 400),
    *(f"[{'Z ' * 900}](https://a.example)", f" https://a.example/{'b' * 2000} "),
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=16).map("".join))
def test_messages_fit_lose_nothing_and_contain_no_mention(markdown):
    mrkdwn = convert_markdown(markdown)
    messages = split_mrkdwn(mrkdwn)
    for text in messages:
        assert 0 < measure_length(text) <= 3000
        assert not re.search(r"<|&(?!amp;|lt;|gt;)", LINK.sub("", text))
    assert re.sub(r"[\s`]", "", "".join(messages)) == re.sub(r"[\s`]", "", mrkdwn)
