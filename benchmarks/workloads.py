"""The request that a target receives, and the answer that it must return."""

import base64
import json
import random
import uuid
from dataclasses import dataclass, field
from functools import cache
from typing import Any

FILLER = "The parcel left our warehouse on Monday and is with the carrier now. " * 3
SHARED_MARKER = "m-000000000000"
"""The marker of all workloads that continue a conversation, so that it is created only once."""
MODEL_OPTIONS = ("delay", "chunk_count", "chunk_interval", "source_count", "fault_rate", "tool")


def generate_marker() -> str:
    """Return a random string that identifies one caller's data."""
    return f"m-{uuid.uuid4().hex[:12]}"


@cache
def generate_photo(size: int, seed: int = 0) -> str:
    """Return `size` random bytes in base64."""
    return base64.b64encode(random.Random(seed).randbytes(size)).decode()


@dataclass
class Workload:
    """One request, and the behaviour of the model for it."""

    turn_count: int = 0
    """The number of text turns in the history."""
    photo_sizes: tuple[int, ...] = ()
    exchange_count: int = 0
    """The number of earlier exchanges with a tool call. The first has the turns and photos."""
    streaming: bool = False
    expected_texts: tuple[str, ...] = ()
    """Substrings that the response must contain besides the answer."""
    marker: str = field(default_factory=generate_marker)

    # The model reads these fields from the prompt.
    delay: float = 0
    chunk_count: int = 1
    chunk_interval: float = 0
    source_count: int = 0
    fault_rate: float = 0
    """The probability that a model call fails."""
    tool: str = "look_up_order"

    def __post_init__(self) -> None:
        if self.exchange_count:
            self.marker = SHARED_MARKER

    @property
    def text(self) -> str:
        """The prompt."""
        options = {name: getattr(self, name) for name in MODEL_OPTIONS}
        return f"Where is {self.marker}? {json.dumps(options)}"

    @property
    def images(self) -> list[str]:
        """The photos of this request, in base64."""
        sizes = () if self.exchange_count else self.photo_sizes
        return [generate_photo(size, index) for index, size in enumerate(sizes)]

    @property
    def message(self) -> dict[str, Any]:
        """The photos and the prompt, as genai's content."""
        images = [{"inline_data": {"mime_type": "image/png", "data": d}} for d in self.images]
        return {"role": "user", "parts": [*images, {"text": self.text}]}

    @property
    def history(self) -> list[dict[str, str]]:
        """The text turns of this request."""
        return [
            {"role": ("user", "model")[n % 2], "content": f"Turn {n} of {self.marker}. {FILLER}"}
            for n in range(0 if self.exchange_count else self.turn_count)
        ]

    @property
    def conversation_key(self) -> tuple[object, ...]:
        """Equal for workloads that continue the same conversation."""
        return self.exchange_count, self.turn_count, self.photo_sizes

    @property
    def earlier_workloads(self) -> list[Workload]:
        """The requests that create the conversation that this one continues."""
        return [
            Workload(self.turn_count, self.photo_sizes, index, chunk_count=30, marker=SHARED_MARKER)
            for index in range(self.exchange_count)
        ]

    @property
    def answer(self) -> str:
        """The expected first chunk of the answer."""
        turn_count = self.turn_count + self.exchange_count
        return format_answer(turn_count, len(self.photo_sizes), self.marker)

    @property
    def full_answer(self) -> str:
        """The expected text of all chunks."""
        return self.answer + " word" * (self.chunk_count - 1)


def format_answer(turn_count: int, photo_count: int, markers: str) -> str:
    """Return the answer in which the model reports what it received."""
    return f"Saw {turn_count} turns, {photo_count} photos and {markers}."
