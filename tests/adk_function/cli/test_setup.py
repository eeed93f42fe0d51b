import itertools

import pytest

from adk_function.cli.agent_profile import AgentProfile
from adk_function.cli.errors import CommandError
from tests.adk_function.cli.fake_gcloud import FUNCTION_URL

WEBHOOK = AgentProfile(handles_events=True, maps_all_events=True)
SLACK_BOT = WEBHOOK.model_copy(update={"uses_slack": True})
SLACK_ENV = "SLACK_BOT_TOKEN=xoxb-local\nSLACK_SIGNING_SECRET=signing-local\n"
AUTH_ENV = "AGENT_AUTH_ISSUER=https://issuer.example\nAGENT_AUTH_AUDIENCE=shop\n"
RECORD_BUCKET = "gs://shop-adk-agent-keys"
TOPIC = "projects/shop/topics/adk-agent"
SUBSCRIPTION = "projects/shop/subscriptions/adk-agent"


def list_names(cloud):
    return {group: set(items) for group, items in cloud.resources.items() if items}


def get_secret_bindings(cloud):
    return {item["key"]: item["secret"] for item in cloud.function["secretEnvironmentVariables"]}


def test_plain_agent_gets_only_two_accounts_and_a_key(run_setup, cloud):
    run_setup()
    assert {group: len(names) for group, names in list_names(cloud).items()} == {
        "service-accounts": 2,
        "secrets": 1,
    }
    assert {binding for binding in cloud.bindings if binding[0] == "adk-agent"} == {
        ("adk-agent", "aiplatform.user", "shop"),
        ("adk-agent", "secretmanager.secretAccessor", "adk-agent-conversation-keys"),
    }
    assert cloud.function is None


def test_slack_bot_gets_its_secrets_queue_and_public_access(
    run_setup, run_deploy, cloud, project, capsys
):
    (project.root / ".env").write_text(SLACK_ENV)
    project.settings_file.write_text("AGENT_ROUTES=/events")
    run_setup(profile=SLACK_BOT, PUBLIC="1")
    run_deploy(profile=SLACK_BOT)

    secret = get_secret_bindings(cloud)["SLACK_BOT_TOKEN"]
    assert cloud.resources["secrets"][secret]["versions"] == ["xoxb-local"]
    assert "xoxb-local" not in capsys.readouterr().out + str(cloud.commands)
    variables = cloud.function["environmentVariables"]
    assert variables["AGENT_IDEMPOTENCY_URI"] == RECORD_BUCKET
    assert variables["AGENT_QUEUE_TOPIC"] == TOPIC
    subscription = cloud.resources["subscriptions"][SUBSCRIPTION]
    assert subscription["pushConfig"]["pushEndpoint"] == f"{FUNCTION_URL}/events"
    assert subscription["deadLetterPolicy"]["deadLetterTopic"] == f"{TOPIC}-dead"
    assert cloud.is_public


def test_rerun_after_a_failure_at_any_step_reaches_the_same_state(run_setup, cloud, project):
    (project.root / ".env").write_text(SLACK_ENV)

    def reset_cloud():
        cloud.__init__()
        cloud.resources["buckets"]["gs://uploads"] = {"name": "uploads", "location": "EU"}
        project.settings_file.write_text("AGENT_ROUTES=/events\n")

    def run_all_steps():
        run_setup(profile=SLACK_BOT, BUCKET="gs://uploads/", PUBLIC="1", CLOUD_BUILD="1")
        return list_names(cloud), cloud.bindings, cloud.function, cloud.is_public

    reset_cloud()
    expected = run_all_steps()
    for failing_index in range(len(cloud.commands)):
        reset_cloud()
        errors = itertools.chain([None] * failing_index, ["INTERNAL"], itertools.repeat(None))
        cloud.get_error = lambda _, errors=errors: next(errors)
        with pytest.raises(CommandError, match="INTERNAL"):
            run_all_steps()
        assert run_all_steps() == expected
        assert {len(secret["versions"]) for secret in cloud.resources["secrets"].values()} == {1}
    assert "--location=eu" in cloud.list_commands("triggers create")[0]


def test_secret_without_a_version_gets_one(run_setup, cloud):
    secret = {"name": "projects/1/secrets/adk-agent-conversation-keys", "versions": []}
    cloud.resources["secrets"]["adk-agent-conversation-keys"] = secret
    run_setup()
    assert [len(key) for key in secret["versions"]] == [64]


def test_missing_secret_value_names_the_variable(run_setup):
    with pytest.raises(CommandError, match=r"Set WEBHOOK_SECRET in \.env"):
        run_setup(SECRETS="WEBHOOK_SECRET")


@pytest.mark.parametrize(("age", "expected_age"), [(8, 40), (90, 90)])
def test_manually_created_resources_are_adopted(run_setup, run_deploy, cloud, age, expected_age):
    run_deploy("--update-secrets=SLACK_BOT_TOKEN=slack-token:latest,SLACK_SIGNING_SECRET=s:latest")
    rule = {"action": {"type": "Delete"}, "condition": {"age": age}}
    bucket = {"name": "shop-adk-agent-keys", "lifecycle_config": {"rule": [rule]}}
    cloud.resources["buckets"][RECORD_BUCKET] = bucket
    endpoint = {"pushEndpoint": f"{FUNCTION_URL}/events"}
    cloud.resources["subscriptions"]["mine"] = {
        "name": "mine",
        "topic": TOPIC,
        "pushConfig": endpoint,
    }
    run_setup(profile=SLACK_BOT)

    assert len(cloud.list_commands("functions deploy")) == 1
    assert list_names(cloud)["subscriptions"] == {"mine", f"{SUBSCRIPTION}-dead"}
    assert bucket["lifecycle_config"]["rule"][0]["condition"] == {"age": expected_age}
    run_deploy(profile=SLACK_BOT)
    assert get_secret_bindings(cloud)["SLACK_BOT_TOKEN"] == "slack-token"


def test_custom_bucket_gets_a_role_but_no_delete_rule(run_setup, cloud, project):
    cloud.resources["buckets"]["gs://data"] = {"name": "data"}
    project.settings_file.write_text("AGENT_IDEMPOTENCY_URI=gs://data/records")
    run_setup(profile=WEBHOOK)
    assert cloud.resources["buckets"] == {"gs://data": {"name": "data"}}
    assert ("adk-agent", "storage.objectUser", "gs://data") in cloud.bindings


def test_approvals_get_the_idempotency_bucket(run_setup, run_deploy, cloud, project):
    project.settings_file.write_text("AGENT_APPROVALS=true")
    run_setup()
    run_deploy()
    assert (list_names(cloud)["buckets"], "topics" in list_names(cloud)) == ({RECORD_BUCKET}, False)
    assert cloud.function["environmentVariables"]["AGENT_IDEMPOTENCY_URI"] == RECORD_BUCKET


@pytest.mark.parametrize("text", ["", "# Mine\nA=1", "\ufeffEVENTS=0\r\nA=1\r\n"])
def test_setup_options_apply_to_a_later_deploy(run_setup, run_deploy, cloud, project, text):
    project.settings_file.write_text(text)
    run_setup(EVENTS="1", API_KEY_SECRET="gemini", GOOGLE_API_KEY="key", SECRETS="B", B="b")
    cloud.function = None
    run_deploy()
    assert get_secret_bindings(cloud).keys() == {"AGENT_CONVERSATION_KEYS", "GOOGLE_API_KEY", "B"}
    assert cloud.function["environmentVariables"]["AGENT_QUEUE_TOPIC"] == TOPIC
    assert not cloud.list_commands("aiplatform")
    assert project.read_committed_variables().get("A") == ("1" if text else None)


@pytest.mark.parametrize(
    ("profile", "committed", "local"),
    [
        (AgentProfile(), "", AUTH_ENV),
        (AgentProfile(), "AGENT_ROUTES=/events", ""),
        (AgentProfile(), f"{AUTH_ENV}\nAGENT_ROUTES=/,/events", ""),
        (WEBHOOK, "", "AGENT_ROUTES=/events"),
        (WEBHOOK, "AGENT_ROUTES=/events,/", ""),
    ],
)
def test_public_is_refused_without_deployed_authentication(
    run_setup, cloud, project, profile, committed, local
):
    project.settings_file.write_text(committed)
    (project.root / ".env").write_text(local)
    with pytest.raises(CommandError, match="PUBLIC=1 would let anyone"):
        run_setup(profile=profile, PUBLIC="1")
    assert (list_names(cloud), project.settings_file.read_text()) == ({}, committed)


def test_public_function_always_runs_a_revision_that_authenticates(
    run_setup, run_deploy, cloud, project
):
    run_deploy()
    project.settings_file.write_text(AUTH_ENV)
    cloud.commands.clear()
    run_setup(PUBLIC="1")
    [deploy], [update] = map(cloud.list_commands, ("functions deploy", "--no-invoker-iam-check"))
    assert cloud.commands.index(deploy) < cloud.commands.index(update)

    project.settings_file.write_text(project.settings_file.read_text().replace(AUTH_ENV, ""))
    with pytest.raises(CommandError, match="PUBLIC=1 would let anyone"):
        run_deploy()


@pytest.mark.parametrize("committed", ["", "PUBLIC=0"])
def test_function_that_is_still_public_keeps_its_authentication(
    run_setup, run_deploy, cloud, project, committed
):
    project.settings_file.write_text(AUTH_ENV)
    run_setup(PUBLIC="1")
    project.settings_file.write_text(committed)
    with pytest.raises(CommandError, match=r"(?s)still public.* --invoker-iam-check"):
        run_deploy()
    assert len(cloud.list_commands("functions deploy")) == 1
    cloud.is_public = False
    run_deploy()
    assert (len(cloud.list_commands("functions deploy")), cloud.is_public) == (2, False)


@pytest.mark.parametrize("committed", [AUTH_ENV, "AGENT_ROUTES=/"])
def test_trigger_is_refused_if_the_function_would_reject_its_events(
    run_setup, cloud, project, committed
):
    project.settings_file.write_text(committed)
    with pytest.raises(CommandError, match="List /events in AGENT_ROUTES"):
        run_setup(BUCKET="uploads")
    assert list_names(cloud) == {}


@pytest.mark.parametrize(("name", "expected"), [("keys", {"keys"}), ("", set())])
def test_conversation_secret_applies_to_a_later_deploy(
    run_setup, run_deploy, cloud, name, expected
):
    run_setup(CONVERSATION_SECRET=name)
    run_deploy()
    assert set(get_secret_bindings(cloud).values()) == expected


def test_next_command_names_the_target_that_is_not_committed(run_setup, project, capsys):
    project.settings_file.write_text("FUNCTION=support")
    run_setup(REGION="europe-west4")
    assert "run `make deploy PROJECT=shop REGION=europe-west4`." in capsys.readouterr().out


def test_trigger_on_the_functions_own_bucket_is_refused(run_setup):
    with pytest.raises(CommandError, match="each run would trigger another"):
        run_setup(BUCKET=RECORD_BUCKET)


def test_binding_is_retried_while_a_new_account_propagates(run_setup, cloud):
    errors = iter(2 * ["INVALID_ARGUMENT: Service account a@shop.iam.example does not exist."])
    cloud.get_error = lambda command: "aiplatform.user" in command and next(errors, None)
    run_setup()
    assert len(cloud.list_commands("aiplatform.user")) == 3


def test_permission_error_names_the_permission_and_is_not_retried(run_setup, cloud):
    error = "PERMISSION_DENIED: Permission 'secretmanager.secrets.create' denied for resource"
    cloud.get_error = lambda command: "secrets create" in command and error
    expected = r"(?s)missing permission is secretmanager.secrets.create.*roles/secretmanager.admin"
    with pytest.raises(CommandError, match=expected):
        run_setup()
    assert len(cloud.list_commands("secrets create")) == 1


def test_dry_run_prints_commands_and_changes_nothing(run_setup, cloud, project, capsys):
    run_setup(profile=SLACK_BOT, DRY_RUN="1", BUCKET="uploads")
    assert (cloud.commands, project.settings_file.exists()) == ([], False)
    assert "\ngcloud eventarc triggers create " in capsys.readouterr().out
