import sys

import pytest

from adk_function import SetupError, load_agent
from tests.adk_function.support.install import write_files
from tests.adk_function.support.processes import TESTS, build_model_env, start_function_server

AGENT = "from google.adk import Agent\nroot_agent = Agent(name='greeter')\n"
APP = "from google.adk.apps import App\napp = App(name='wrapped', root_agent=root_agent)\n"
STATE = "from pydantic import BaseModel\nclass RequestState(BaseModel):\n    a: int = 0\n"
YAML = "name: greeter\nmodel: gemini-3.5-flash\ninstruction: Greet.\n"


@pytest.fixture
def load_files(tmp_path, monkeypatch):
    def load_files(files):
        monkeypatch.syspath_prepend(
            write_files(tmp_path, {f"shop/{name}": text for name, text in files.items()})
        )
        return load_agent("shop")

    yield load_files
    for name in [name for name in sys.modules if name.split(".")[0] == "shop"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("files", "app_name"),
    [
        ({"agent.py": AGENT + STATE}, "shop"),
        ({"__init__.py": AGENT + STATE}, "shop"),
        (
            {"__init__.py": "from .agent import root_agent", "agent.py": AGENT + STATE + APP},
            "wrapped",
        ),
        (
            {"__init__.py": "from .agent import root_agent\n" + APP, "agent.py": AGENT + STATE},
            "wrapped",
        ),
        ({"agent.py": "from shop.parts import *\n" + STATE, "parts.py": AGENT}, "shop"),
        ({"root_agent.yaml": YAML, "__init__.py": STATE}, "shop"),
        ({"root_agent.yaml": "\ufeff" + YAML.replace("\n", "\r\n"), "agent.py": STATE}, "shop"),
    ],
)
def test_every_agent_layout_loads_with_its_request_state(load_files, files, app_name):
    agent = load_files(files)
    assert (agent.app.name, agent.root.name, agent.state.keys) == (app_name, "greeter", ["a"])


@pytest.mark.parametrize(
    ("files", "expected_advice"),
    [
        ({}, "no directory shop/"),
        ({"agent.py": ""}, "must define `root_agent`"),
        (
            {"agent.py": "from store.prompts import TEXT"},
            r'rename .* to store/ and .*load_agent\("store"\)',
        ),
        ({"agent.py": "import not_installed"}, "run `make requirements`"),
        ({"agent.py": "from .missing import TEXT"}, "imports shop.missing, and has no such file"),
        ({"root_agent.yaml": "name: [a"}, "root_agent.yaml cannot be loaded"),
        ({"agent.py": AGENT + "RequestState = dict"}, "must be a pydantic model"),
    ],
)
def test_load_error_says_how_to_fix_the_agent_directory(load_files, files, expected_advice):
    with pytest.raises(SetupError, match=expected_advice):
        load_files(files)


@pytest.mark.subprocess
def test_agent_directory_can_be_renamed_in_main_module(tmp_path, gemini):
    main = (TESTS / "template" / "main.py").read_text().replace('"agent"', '"shop"')
    variables = {**build_model_env(gemini.url), "AGENT_MAX_BODY_BYTES": "100"}
    dotenv = "".join(f"{name}={value}\n" for name, value in variables.items())
    write_files(tmp_path, {"main.py": main, "shop/root_agent.yaml": YAML, "shop/.env": dotenv})
    with start_function_server(tmp_path) as server:
        assert [server.post(text).status_code for text in ("hi", "a" * 100)] == [200, 413]
