import pytest

from adk_function.cli.agent_profile import AgentProfile
from adk_function.cli.errors import CommandError

BLOCKING = AgentProfile(blocking_code=["fetch_price"])
SHARED_INSTANCES, ISOLATED_INSTANCES = ["80", "10", "2Gi"], ["1", "100", "1Gi"]


@pytest.mark.parametrize(
    ("profile", "variables", "expected", "reason"),
    [
        (AgentProfile(), {}, SHARED_INSTANCES, "No tool"),
        (BLOCKING, {}, ISOLATED_INSTANCES, "synchronous: fetch_price"),
        (AgentProfile(error="KeyError: 'URL'"), {}, ISOLATED_INSTANCES, "KeyError: 'URL'"),
        (BLOCKING, {"AGENT_TOOL_THREADS": "8"}, SHARED_INSTANCES, "AGENT_TOOL_THREADS is set"),
        (BLOCKING, {"CONCURRENCY": "80"}, SHARED_INSTANCES, "You set it"),
        (BLOCKING, {"MAX_INSTANCES": "3", "MEMORY": "4Gi"}, ["1", "3", "4Gi"], "make that code"),
    ],
)
def test_scaling_follows_the_agent(run_deploy, cloud, capsys, profile, variables, expected, reason):
    run_deploy(profile=profile, **variables)
    assert cloud.function["scaling"] == expected
    assert reason in capsys.readouterr().out


@pytest.mark.parametrize(
    "flags", [["--concurrency=80"], ["--update-env-vars=^;^A=1,2;AGENT_TOOL_THREADS=8"]]
)
def test_scaling_follows_gcloud_flags(run_deploy, cloud, flags):
    run_deploy(*flags, profile=BLOCKING)
    assert cloud.function["scaling"] == SHARED_INSTANCES


def test_deployed_tool_threads_count_until_they_are_removed(run_deploy, cloud):
    run_deploy(profile=BLOCKING, AGENT_TOOL_THREADS="8")
    run_deploy(profile=BLOCKING)
    assert cloud.function["scaling"] == SHARED_INSTANCES
    run_deploy("--remove-env-vars=AGENT_TOOL_THREADS", profile=BLOCKING)
    assert cloud.function["scaling"] == ISOLATED_INSTANCES


def test_model_location_from_a_flag_is_kept_by_later_deploys(run_deploy, cloud):
    run_deploy("--update-env-vars=GOOGLE_CLOUD_LOCATION=europe-west4")
    run_deploy()
    assert cloud.function["environmentVariables"]["GOOGLE_CLOUD_LOCATION"] == "europe-west4"


def test_secret_flag_wins_over_the_default_secret(run_deploy, cloud):
    run_deploy("--update-secrets=AGENT_CONVERSATION_KEYS=keys:latest")
    assert [item["secret"] for item in cloud.function["secretEnvironmentVariables"]] == ["keys"]


def test_setting_only_in_dotenv_is_named_and_has_no_effect(run_deploy, cloud, project, capsys):
    (project.agent_directory / ".env").write_text("AGENT_TOOL_THREADS=80\nAGENT_SHOW_STEPS=true")
    project.settings_file.write_text("AGENT_SHOW_STEPS=false")
    run_deploy(profile=BLOCKING)
    assert "only it sets AGENT_TOOL_THREADS. " in capsys.readouterr().out
    assert cloud.function["scaling"] == ISOLATED_INSTANCES


@pytest.mark.parametrize(
    "text", ["AGENT_DEADLINE_SECONDS=400", "\ufeffexport agent_deadline_seconds = '400'\r\n"]
)
def test_settings_file_replaces_a_deployed_variable(run_deploy, cloud, project, text):
    run_deploy(AGENT_DEADLINE_SECONDS="120")
    project.settings_file.write_text(f"{text}\nGOOGLE_CLOUD_LOCATION=europe-west4")
    run_deploy()
    variables = cloud.function["environmentVariables"]
    assert not variables.keys() & {"AGENT_DEADLINE_SECONDS", "GOOGLE_CLOUD_LOCATION"}
    assert cloud.function["timeoutSeconds"] == 430


@pytest.mark.parametrize(
    ("deadline", "timeout", "ack_deadline"), [(400, 430, 460), (60, 90, 180), (3600, 3600, 600)]
)
def test_ack_deadlines_stay_above_the_timeout(
    run_setup, run_deploy, cloud, capsys, deadline, timeout, ack_deadline
):
    cloud.resources["buckets"]["gs://uploads"] = {"name": "uploads", "location": "US"}
    run_setup(BUCKET="uploads")
    subscriptions = cloud.resources["subscriptions"]
    endpoint = {"pushEndpoint": cloud.function["uri"] + ".other.example/events"}
    subscriptions["other"] = {"name": "other", "ackDeadlineSeconds": 10, "pushConfig": endpoint}
    run_deploy(AGENT_DEADLINE_SECONDS=str(deadline))
    assert cloud.function["timeoutSeconds"] == timeout
    ack_deadlines = [
        subscription.get("ackDeadlineSeconds") for subscription in subscriptions.values()
    ]
    assert ack_deadlines == [None, ack_deadline, ack_deadline, 10]
    assert ("Pub/Sub waits 600 s at most" in capsys.readouterr().out) == (timeout > ack_deadline)


def test_deployer_without_pubsub_access_gets_a_warning(run_deploy, cloud, capsys):
    cloud.get_error = lambda command: command.startswith("pubsub") and "PERMISSION_DENIED"
    run_deploy(EVENTS="1")
    assert "ack deadlines could not be checked" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"AGENT_DEADLINE_SECONDS=3601", "AGENT_DEADLINE_SECONDS: "),
        (b"AGENT_DEADLINE_SECONDS=5m", "AGENT_DEADLINE_SECONDS: "),
        (b"AGENT_AUTH_ISSUER=https://issuer.example", "AGENT_AUTH_AUDIENCE"),
        (b"AGENT_ROUTES=${ROUTES}", "AGENT_ROUTES in settings.env refers to a variable"),
        (b"FUNCTION=--help", "FUNCTION: "),
        (b"GOOGLE_API_KEY=secret", "GOOGLE_API_KEY is secret"),
        ("A=1".encode("utf-16"), "settings.env is not UTF-8"),
    ],
)
def test_invalid_settings_file_stops_the_deploy(run_deploy, cloud, project, content, expected):
    project.settings_file.write_bytes(content)
    with pytest.raises(CommandError, match=expected):
        run_deploy()
    assert cloud.function is None


@pytest.mark.parametrize(
    ("name", "text"), [("shop.json", "-----BEGIN " + "PRIVATE KEY-----"), ("pyvenv.cfg", "")]
)
def test_uploaded_private_key_or_virtualenv_stops_the_deploy(
    run_deploy, cloud, project, name, text
):
    (project.agent_directory / name).write_text(text)
    with pytest.raises(CommandError, match=f"agent/{name} belongs to"):
        run_deploy()
    assert cloud.function is None


def test_unreadable_deployed_settings_stop_the_deploy(run_deploy, cloud):
    cloud.get_error = lambda command: "describe" in command and "status=[403]"
    with pytest.raises(CommandError, match=r"(?s)403.*The deployed settings cannot be read"):
        run_deploy()
    assert cloud.function is None


def test_empty_conversation_secret_binds_no_keys(run_deploy, cloud):
    run_deploy(CONVERSATION_SECRET="", FUNCTION="")
    assert cloud.function["secretEnvironmentVariables"] == []


def test_misspelled_setting_gets_a_warning(run_deploy, project, capsys):
    project.settings_file.write_text("AGENT_APROVALS=true\nAGENT_MODEL=flash")
    run_deploy()
    warnings = [line for line in capsys.readouterr().out.splitlines() if "Warning" in line]
    assert warnings == ["# Warning: AGENT_APROVALS is not a setting. Did you mean AGENT_APPROVALS?"]


def test_own_variable_only_in_dotenv_is_named_without_its_value(run_deploy, project, capsys):
    names = "CRM_URL", "CRM_TOKEN", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT"
    (project.root / ".env").write_text("".join(f"{name}=local-value\n" for name in names))
    run_deploy(SECRETS="CRM_TOKEN")
    output = capsys.readouterr().out
    assert "only it sets CRM_URL. " in output
    assert "local-value" not in output


def test_syntax_error_stops_the_deploy(run_deploy, cloud):
    with pytest.raises(CommandError, match=r"^a\.py:2: SyntaxError"):
        run_deploy(profile=AgentProfile(error="a.py:2: SyntaxError", has_syntax_error=True))
    assert cloud.function is None


def test_import_error_is_printed_first_whatever_the_concurrency(run_deploy, capsys):
    run_deploy(profile=AgentProfile(error="a.py:2: KeyError"), CONCURRENCY="80")
    assert capsys.readouterr().out.lstrip().startswith("# Warning: a.py:2: KeyError\n")
