"""An in-process gcloud with a project's state. .ci/checks runs the same steps on the real one."""

import json
from collections import defaultdict
from pathlib import Path

from adk_function.cli.configuration import parse_pairs, split_gcloud_list
from adk_function.cli.gcloud import GcloudError

FUNCTION_URL = "https://adk-agent-abc.a.run.app"


class FakeGcloud:
    def __init__(self):
        self.commands = []
        self.resources = defaultdict(dict)  # By command group, then by name.
        self.bindings = set()
        self.function = None
        self.labels = {}
        self.is_public = False
        self.get_error = lambda command: None

    def __call__(self, *arguments, stdin="", show_progress=False):
        self.commands.append(command := " ".join(arguments))
        if error := self.get_error(command):
            raise GcloudError(arguments, error)
        words = [word for word in arguments if not word.startswith("--")]
        flags = defaultdict(list)
        for name, _, value in (word[2:].partition("=") for word in arguments if word[:2] == "--"):
            flags[name].append(value)
        try:
            result = self.dispatch(words, flags, stdin)
        except KeyError as error:
            raise GcloudError(arguments, f"status=[404] NOT_FOUND: {error}") from None
        return result if isinstance(result, str) else json.dumps(result)

    def list_commands(self, text):
        return [command for command in self.commands if text in command]

    def dispatch(self, words, flags, stdin):
        match words:
            case ["services", "enable", *_]:
                pass
            case ["meta", "list-files-for-upload", root]:
                files = (file for file in Path(root).rglob("*") if file.is_file())
                return "\n".join(str(f.relative_to(root)) for f in files if f.name != ".env")
            case ["projects", "describe", _]:
                return {"projectNumber": "1"}
            case ["storage", "service-agent"]:
                return "service-1@gs-project-accounts.iam.gserviceaccount.com"
            case ["functions", "deploy", _]:
                self.deploy_function(flags)
            case ["functions", "describe", _]:
                return {"serviceConfig": self.get_function(), "labels": self.labels}
            case ["run", "services", "describe", _]:
                value = str(self.is_public).lower()
                annotations = {"run.googleapis.com/invoker-iam-disabled": value}
                return self.get_function() and {"metadata": {"annotations": annotations}}
            case ["run", "services", "update", _]:
                self.is_public = bool(self.get_function())
            case ["secrets", "versions", "list", name]:
                return [{"name": "1"} for _ in self.resources["secrets"][name]["versions"]]
            case ["secrets", "versions", "add", name]:
                self.resources["secrets"][name]["versions"].append(stdin)
            case ["pubsub", "subscriptions", "pull", _]:
                return []
            case ["eventarc", "triggers", "describe", name]:
                return self.resources["triggers"][name]["subscription"]
            case [*_, group, "add-iam-policy-binding", name]:
                if group == "services":
                    self.get_function()
                elif group != "projects":
                    self.resources[group][name]
                account = flags["member"][0].partition(":")[2].partition("@")[0]
                self.bindings.add((account, flags["role"][0].removeprefix("roles/"), name))
            case [*_, group, "list"]:
                return list(self.resources[group].values())
            case [*_, group, "describe", name]:
                return self.resources[group][name]
            case [*_, group, "create", name]:
                self.create_resource(group, name, flags, stdin)
            case [*_, group, "update", name]:
                self.resources[group][name] |= convert_flags(flags)
            case _:
                raise AssertionError(f"Unexpected command: {words}")

    def get_function(self):
        if not self.function:
            raise KeyError("function")
        return self.function

    def deploy_function(self, flags):
        def split_flag(name):
            return [item for value in flags[name] for item in split_gcloud_list(value)]

        for name in ("update-env-vars", "update-secrets"):  # gcloud merges repeated flags.
            if len(set(split_flag(name))) != len(parse_pairs(split_flag(name))):
                raise GcloudError(("functions",), f"--{name}: a key has multiple values.")
        self.labels |= parse_pairs(split_flag("update-labels"))
        old = self.function or {"environmentVariables": {}, "secretEnvironmentVariables": []}
        removals = split_flag("remove-env-vars")
        variables = {k: v for k, v in old["environmentVariables"].items() if k not in removals}
        secrets = {item["key"]: item["secret"] for item in old["secretEnvironmentVariables"]}
        secrets |= parse_pairs(
            item.removesuffix(":latest") for item in split_flag("update-secrets")
        )
        self.function = {
            "uri": FUNCTION_URL,
            "timeoutSeconds": int(flags["timeout"][-1].removesuffix("s")),
            "environmentVariables": variables | parse_pairs(split_flag("update-env-vars")),
            "secretEnvironmentVariables": [{"key": k, "secret": v} for k, v in secrets.items()],
            "scaling": [flags[name][-1] for name in ("concurrency", "max-instances", "memory")],
        }

    def create_resource(self, group, name, flags, stdin):
        resource = {"name": name.removeprefix("gs://"), **convert_flags(flags)}
        if group == "service-accounts":
            name = resource["email"] = f"{name}@shop.iam.gserviceaccount.com"
        elif group == "secrets":
            resource["versions"] = [stdin]
        elif group == "triggers":
            target = {key: flags[f"destination-run-{key}"][0] for key in ("service", "region")}
            filters = parse_pairs(flags["event-filters"])
            subscription = f"projects/shop/subscriptions/eventarc-{name}"
            resource |= {
                "destination": {"cloudRun": self.get_function() and target},
                "eventFilters": [{"attribute": k, "value": v} for k, v in filters.items()],
                "subscription": subscription,
            }
            self.resources["subscriptions"][subscription] = {
                "name": subscription,
                "topic": "projects/shop/topics/eventarc",
                "ackDeadlineSeconds": 10,
                "pushConfig": {"pushEndpoint": f"{FUNCTION_URL}/events?__GCP_CloudEventsMode=GCS"},
            }
        assert name not in self.resources[group], f"{name} already exists."
        self.resources[group][name] = resource


def convert_flags(flags):
    """Return the resource fields that `flags` set."""
    converters = {
        "ack-deadline": ("ackDeadlineSeconds", int),
        "dead-letter-topic": ("deadLetterPolicy", lambda topic: {"deadLetterTopic": topic}),
        "lifecycle-file": ("lifecycle_config", lambda path: json.loads(Path(path).read_text())),
        "push-endpoint": ("pushConfig", lambda url: {"pushEndpoint": url}),
        "topic": ("topic", str),
    }
    return {key: convert(flags[f][0]) for f, (key, convert) in converters.items() if flags[f]}
