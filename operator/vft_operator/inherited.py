"""The labels and annotations of a resource that its Jobs and pods get too."""

import re

from vft_operator.api import Body

_FOR_CONTROLLERS = re.compile(
    r"(?!app\.kubernetes\.io/)([^/]*\.)?"
    r"(videofinetune\.dev|kubernetes\.io|k8s\.io|x-k8s\.io|volcano\.sh|helm\.sh|argoproj\.io|fluxcd\.io)/"
    r"|(job-name|controller-uid)$"
)
"""On a Job or a pod these would be orders: to queue it, to prune it, or to count it as another Job's."""


def inherited(run: Body) -> Body:
    return {
        kind: {
            key: value
            for key, value in run["metadata"].get(kind, {}).items()
            if not _FOR_CONTROLLERS.match(key)
        }
        for kind in ("labels", "annotations")
    }
