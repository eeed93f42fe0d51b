"""The Google Cloud REST APIs that `make setup` and `make deploy` reach through gcloud."""

import json
import re
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.adk_function.support.loopback import LoopbackServer

SERVICES = [
    *("CLOUDBUILD", "CLOUDFUNCTIONS", "CLOUDRESOURCEMANAGER", "EVENTARC", "IAM", "PUBSUB"),
    *("RUN", "SECRETMANAGER", "SERVICEUSAGE"),
]
COLLECTION_KEYS = {
    **{name: name for name in ("functions", "secrets", "subscriptions", "topics", "triggers")},
    "b": "items",
    "serviceAccounts": "accounts",
    "versions": "versions",
}
"""The field of a list response, by the last segment of the collection's path."""
FUNCTION_NAME = "projects/shop/locations/us-central1/functions/adk-agent"
FUNCTION_URL = "https://adk-agent-abc.a.run.app"
OPERATION = {"name": "projects/shop/locations/us-central1/operations/1", "done": True}
FUNCTION_OPERATION = OPERATION | {
    "metadata": {
        "@type": "type.googleapis.com/google.cloud.functions.v2.OperationMetadata",
        "stages": [{"name": "BUILD", "state": "COMPLETE"}],
    }
}


class FakeCloudServer(LoopbackServer):
    """Stores the resources and IAM policies of the project `shop`, by resource name."""

    def __init__(self, config_directory):
        super().__init__(Handler)
        self.calls, self.archive, self.policies = [], None, {}
        self.resources = {"projects/shop": {"projectId": "shop", "projectNumber": "1"}}
        self.variables = {
            "CLOUDSDK_CONFIG": str(config_directory),
            "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
            "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
            "CLOUDSDK_METRICS_ENVIRONMENT": "test",  # Without it, gcloud probes for metadata.
            "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
            "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": f"{self.url}/storage/v1/",
            "https_proxy": self.url,  # A call without an endpoint override fails here.
            **{f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{name}": f"{self.url}/" for name in SERVICES},
        }

    @property
    def function(self):
        return self.resources.get(FUNCTION_NAME)

    def route_request(self, method, target, content):
        """Return the response body, or None for 404."""
        url = urlsplit(target)
        self.calls.append(f"{method} {url.path}")
        if url.path == "/upload":
            self.archive = content
            return {}
        path = re.sub(r"^(/storage)?/v\w+/", "", unquote(url.path))
        path = re.sub(r"^(b/.*)/iam$", r"\1:iam", path.replace("projects/-/", "projects/shop/"))
        name, _, verb = path.partition(":")
        body, last_segment = json.loads(content or "{}"), name.rpartition("/")[2]
        if "iam" in verb.lower():
            if body.get("policy") or method == "PUT":
                self.policies[name] = body.get("policy", body)
            return self.policies.get(name, {"etag": "AA=="}) if name in self.resources else None
        if verb == "generateUploadUrl":
            source = {"bucket": "sources", "object": "source.zip"}
            return {"uploadUrl": f"{self.url}/upload", "storageSource": source}
        if verb == "addVersion":
            version = f"{name}/versions/{len(self.list_children(f'{name}/versions')) + 1}"
            self.resources[version] = {"name": version, **body}
            return {"name": version}
        if "/services" in name:
            return OPERATION if verb else {"state": "ENABLED"}
        if "/operations/" in name:
            return (
                FUNCTION_OPERATION if url.path.startswith("/v2") else OPERATION | {"response": {}}
            )
        if last_segment == "runtimes":
            return {"runtimes": [{"name": "python315", "environment": "GEN_2", "stage": "GA"}]}
        if last_segment == "serviceAccount":
            return {"email_address": "service-1@gs-project-accounts.iam.gserviceaccount.com"}
        if method != "GET":
            return self.write_resource(method, name, dict(parse_qsl(url.query)), body)
        if last_segment in COLLECTION_KEYS:
            return {COLLECTION_KEYS[last_segment]: self.list_children(name)}
        return None if "/functions/" in name and url.path[:3] == "/v1" else self.resources.get(name)

    def list_children(self, parent):
        return [item for name, item in self.resources.items() if name.rpartition("/")[0] == parent]

    def write_resource(self, method, name, query, body):
        """Create or update a resource, adding the fields that the real service computes."""
        if "accountId" in body:
            body = {"email": f"{body['accountId']}@shop.iam.gserviceaccount.com"}
        if method == "POST":
            identifiers = [value for key, value in query.items() if key.endswith("Id")]
            name += f"/{identifiers[0] if identifiers else body.get('email') or body['name']}"
        resource = self.resources.setdefault(name, {"name": name})
        resource |= body.get("subscription", body)
        if "/functions/" in name:
            resource |= {"state": "ACTIVE", "environment": "GEN_2"}
            resource["serviceConfig"]["uri"] = FUNCTION_URL
            return FUNCTION_OPERATION
        if "/triggers/" in name:
            subscription = "projects/shop/subscriptions/eventarc"
            resource["transport"] = {"pubsub": {"subscription": subscription}}
            self.resources[subscription] = {
                "name": subscription,
                "topic": "projects/shop/topics/eventarc",
                "pushConfig": {"pushEndpoint": f"{FUNCTION_URL}/events?__GCP_CloudEventsMode=GCS"},
            }
            return OPERATION | {"response": resource}
        return resource


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        response_body = self.server.route_request(self.command, self.path, content)
        self.send_response(404 if response_body is None else 200)
        self.end_headers()
        self.wfile.write(json.dumps(response_body or {}).encode())

    do_POST = do_PUT = do_PATCH = do_GET

    def do_CONNECT(self):
        self.server.calls.append(f"CONNECT {self.path}")
        self.send_error(403)
