import subprocess
import sys

import pytest
from google.genai import types

from adk_function.patches.genai_models import contains_item

PRINT_WHETHER_CHECKED = """
import cProfile
import pstats
from adk_function.patches.genai_models import TYPE_CHECK_NAME
from google.genai import types

for call in ({"name": "a"}, types.FunctionResponse(name="a")):
    with cProfile.Profile() as profile:
        types.Content.model_validate({"parts": [{"function_call": call}]})
    print(TYPE_CHECK_NAME in pstats.Stats(profile).get_stats_profile().func_profiles)
"""


def test_membership_gives_the_same_result_as_iteration():
    config = types.GenerateContentConfig(temperature=1)
    assert type(config).__contains__ is contains_item
    for item in ("temperature", "other", ("temperature", 1), ("temperature", 2), None):
        assert (item in config) == (item in list(config))


@pytest.mark.subprocess
def test_type_check_is_skipped_for_json_and_still_warns_about_a_model_of_the_wrong_class():
    command = [sys.executable, "-c", PRINT_WHETHER_CHECKED]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout.split() == ["False", "True"]
    assert "Type mismatch in Part.function_call" in process.stderr
