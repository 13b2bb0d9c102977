"""The few Kubernetes calls that the operator makes, on plain dictionaries."""

import json
from enum import Enum
from http import HTTPStatus
from typing import Any

import kubernetes

from vft.protocol import names

Body = dict[str, Any]

_TIMEOUT_SECONDS = 30


class Kind(Enum):
    RUN = f"/apis/{names.API_VERSION}", names.PLURAL
    SWEEP = f"/apis/{names.API_VERSION}", names.SWEEP_PLURAL
    JOB = "/apis/batch/v1", "jobs"
    POD = "/api/v1", "pods"
    SERVICE = "/api/v1", "services"
    EVENT = "/api/v1", "events"
    CONFIG_MAP = "/api/v1", "configmaps"
    NODE = "/api/v1", "nodes"
    NETWORK_POLICY = "/apis/networking.k8s.io/v1", "networkpolicies"
    POD_GROUP = "/apis/scheduling.volcano.sh/v1beta1", "podgroups"
    WORKLOAD = "/apis/kueue.x-k8s.io/v1beta2", "workloads"
    OLDER_WORKLOAD = "/apis/kueue.x-k8s.io/v1beta1", "workloads"

    def path(self, namespace: str, *rest: str) -> str:
        """The namespace is empty for an object that belongs to none."""
        root, plural = self.value
        return "/".join([root, *(["namespaces", namespace] if namespace else []), plural, *rest])


def condition(body: Body, kind: str, status: str = "True") -> Body | None:
    conditions = body.get("status", {}).get("conditions", [])
    return next((item for item in conditions if (item["type"], item["status"]) == (kind, status)), None)


class ApiError(Exception):
    """The API server has refused a request."""


class ForbiddenError(ApiError):
    """The operator may not make the request, as under a role that our chart did not make."""


class Api:
    """A client without the typed models, which cost time and memory and drop unknown fields."""

    def __init__(self, configuration: kubernetes.client.Configuration) -> None:
        self._client = kubernetes.client.ApiClient(configuration)

    def get(self, kind: Kind, namespace: str, name: str) -> Body | None:
        return self._call("GET", kind.path(namespace, name), tolerate=HTTPStatus.NOT_FOUND)

    def list(
        self, kind: Kind, namespace: str, *, labels: str = "", fields: str = "", may_lag: bool = False
    ) -> list[Body]:
        """Lists objects, or none if the cluster has no such kind.

        A list that `may_lag` comes from the API server's cache. For another, the server may have to decode
        every object of the namespace.
        """
        query = {"labelSelector": labels, "fieldSelector": fields} | (
            {"resourceVersion": "0"} if may_lag else {}
        )
        found = self._call("GET", kind.path(namespace), query=query, tolerate=HTTPStatus.NOT_FOUND)
        return found["items"] if found else []

    def create(self, kind: Kind, body: Body, *, dry_run: bool = False) -> Body | None:
        """Creates an object. Gives None if the name is taken."""
        path = kind.path(body["metadata"]["namespace"])
        query = {"dryRun": "All"} if dry_run else {}
        return self._call("POST", path, query=query, body=body, tolerate=HTTPStatus.CONFLICT)

    def update(self, kind: Kind, body: Body) -> bool:
        """Replaces an object. False if it has changed since `body` was read."""
        path = kind.path(body["metadata"]["namespace"], body["metadata"]["name"])
        return self._call("PUT", path, body=body, tolerate=HTTPStatus.CONFLICT) is not None

    def patch(self, kind: Kind, namespace: str, name: str, changes: Body) -> None:
        self._call("PATCH", kind.path(namespace, name), body=changes)

    def patch_if_unchanged(self, kind: Kind, body: Body, changes: Body) -> bool:
        """False if the object has changed since `body` was read."""
        metadata = body["metadata"]
        version = {"resourceVersion": metadata["resourceVersion"]}
        changes = changes | {"metadata": changes.get("metadata", {}) | version}
        path = kind.path(metadata["namespace"], metadata["name"])
        return self._call("PATCH", path, body=changes, tolerate=HTTPStatus.CONFLICT) is not None

    def delete(
        self, kind: Kind, namespace: str, name: str, *, uid: str | None = None, force: bool = False
    ) -> None:
        """With `force`, a pod is removed without its kubelet's word that it has stopped."""
        options: Body = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
        options |= {"gracePeriodSeconds": 0} if force else {}
        self._call("DELETE", kind.path(namespace, name), body=options, tolerate=HTTPStatus.NOT_FOUND)

    def replace_status(self, body: Body) -> Body | None:
        """Writes a run's or a sweep's status. Gives None if the resource has changed since it was read."""
        kind = Kind.SWEEP if body["kind"] == names.SWEEP_KIND else Kind.RUN
        path = kind.path(body["metadata"]["namespace"], body["metadata"]["name"], "status")
        return self._call("PUT", path, body=body, tolerate=HTTPStatus.CONFLICT)

    def openapi(self) -> Body | None:
        """Our API as the cluster serves it. Any account may read this, unlike the CRD itself."""
        return self._call("GET", f"/openapi/v3/apis/{names.API_VERSION}", tolerate=HTTPStatus.NOT_FOUND)

    def _call(
        self,
        method: str,
        path: str,
        *,
        query: dict[str, str] | None = None,
        body: Body | None = None,
        tolerate: HTTPStatus | None = None,
    ) -> Body | None:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = self._client.param_serialize(
            method,
            path,
            # Strict, or a misspelt field in a pool's template would be dropped in silence.
            query_params=list(((query or {}) | ({"fieldValidation": "Strict"} if body else {})).items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        response = self._client.call_api(*request, _request_timeout=_TIMEOUT_SECONDS)
        content = response.read()
        if response.status == tolerate:
            return None
        if response.status >= HTTPStatus.BAD_REQUEST:
            is_json = response.headers.get("Content-Type") == "application/json"
            failure = ForbiddenError if response.status == HTTPStatus.FORBIDDEN else ApiError
            raise failure(json.loads(content)["message"] if is_json else response.reason)
        return dict(json.loads(content))
