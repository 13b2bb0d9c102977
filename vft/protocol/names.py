"""The names by which Kubernetes knows us. Users script against them, so they never change."""

GROUP = "videofinetune.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "VideoFinetune"
PLURAL = "videofinetunes"
SHORT_NAME = "vft"
SWEEP_KIND = "VideoFinetuneSweep"
SWEEP_PLURAL = "videofinetunesweeps"
SWEEP_SHORT_NAME = "vftsweep"

RUN_LABEL = f"{GROUP}/run"
STAGE_LABEL = f"{GROUP}/stage"
SWEEP_LABEL = f"{GROUP}/sweep"
ORDER_ANNOTATION = f"{GROUP}/order"
"""On a trial: a digest of what its sweep last asked of it."""
RETRY_ANNOTATION = f"{GROUP}/retry"
REQUEST_ANNOTATION = f"{GROUP}/task"
EXCLUDED_ANNOTATION = f"{GROUP}/excluded-nodes"
GANG_SIZE_GATE = f"{GROUP}/gang-size"
AFFINITY_TOLERATION = f"{GROUP}/affinity"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
JOB_NAME_LABEL = "batch.kubernetes.io/job-name"
JOB_INDEX_KEY = "batch.kubernetes.io/job-completion-index"
"""The Job controller sets it on each pod, as a label and as an annotation."""

CONTAINER = "trainer"
PROGRESS_PORT = 8080

# A Service's name starts with a letter, and `<name>-<stage>-<attempt>-<index>` must fit a host name's 63.
NAME_PATTERN = "^[a-z]([-a-z0-9]{0,46}[a-z0-9])?$"
NAME_RULE = "must be at most 48 lower-case letters, digits and hyphens, and start with a letter"
# A trial's name adds a hyphen and three digits.
SWEEP_NAME_PATTERN = "^[a-z]([-a-z0-9]{0,42}[a-z0-9])?$"
SWEEP_NAME_RULE = NAME_RULE.replace("48", "44")


def trial_name(sweep: str, number: int) -> str:
    return f"{sweep}-{number:03d}"


def preview_name(run: str, number: int) -> str:
    return job_name(run, "preview", number)


def job_name(run: str, stage: str, attempt: int) -> str:
    return f"{run}-{stage}-{attempt}"
