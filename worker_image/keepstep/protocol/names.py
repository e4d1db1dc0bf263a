"""Names of resources, labels, variables, ports, routes, runs and containers, and the exit codes."""

from collections.abc import Sequence
from typing import Any

GROUP = "keepstep.dev"
VERSION = "v1"
API_VERSION = f"{GROUP}/{VERSION}"
JOB_KIND, JOB_PLURAL = "TrainingJob", "trainingjobs"
SWEEP_KIND, SWEEP_PLURAL = "TrainingSweep", "trainingsweeps"

JOB_LABEL = f"{GROUP}/job"
ROLE_LABEL = f"{GROUP}/role"
INDEX_LABEL = f"{GROUP}/index"
ATTEMPT_LABEL = f"{GROUP}/attempt"
SWEEP_LABEL = f"{GROUP}/sweep"
ASSIGNMENT_ANNOTATION = f"{GROUP}/assignment"

AGENT_CONTAINER = "keepstep-agent"
POD_VOLUME = "keepstep-pod"
GPU_RESOURCE = "nvidia.com/gpu"
KUEUE_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"

CHIEF = "chief"
WORKER = "worker"
PS = "ps"
EVALUATOR = "evaluator"

# The values of `spec.framework`.
TENSORFLOW, PYTORCH, JAX = "TensorFlow", "PyTorch", "JAX"

# With the longest job name, this keeps TF_CONFIG under Linux's 128 KiB for one variable.
MAX_REPLICAS = 1000

TENSORFLOW_PORT = 2222
AGENT_PORT = 9464
# By which a pod on the host's network declares the one that it has instead.
AGENT_PORT_NAME = "keepstep"
STATUS_ROUTE = "/status"
ASSIGNMENT_ROUTE = "/assignment"
# Not Authorization, which a service mesh may take for its own.
KEY_HEADER = "Keepstep-Key"
# On every metric of a job, whether the operator or an agent serves it.
JOB_METRIC_LABELS = ("training_job", "training_namespace")

# Which of a run's checkpoints is meant, if not one by its id.
LATEST = "Latest"
BEST = "Best"

# For the user's script.
TF_CONFIG = "TF_CONFIG"
RANK = "KEEPSTEP_RANK"
WORLD_SIZE = "KEEPSTEP_WORLD_SIZE"
LEADER_ADDRESS = "KEEPSTEP_LEADER_ADDRESS"
PARAMETER_PREFIX = "KEEPSTEP_PARAM_"
CHECKPOINT_DIR = "KEEPSTEP_CHECKPOINT_DIR"
INPUT_DIR = "KEEPSTEP_INPUT_DIR"
OUTPUT_DIR = "KEEPSTEP_OUTPUT_DIR"
# Where the job's code is unpacked.
CODE_DIR = "KEEPSTEP_CODE_DIR"

# For the library.
# The job's `spec.framework`. Without it, TensorFlow.
FRAMEWORK = "KEEPSTEP_FRAMEWORK"
# With PyTorch and JAX: how many processes a worker trains in. Without it, one for each of its GPUs.
PROCESSES = "KEEPSTEP_PROCESSES"
PARAMETERS = "KEEPSTEP_PARAMETERS"
EVERY_STEPS = "KEEPSTEP_CHECKPOINT_EVERY_STEPS"
EVERY_SECONDS = "KEEPSTEP_CHECKPOINT_EVERY_SECONDS"
OBJECTIVE_METRIC = "KEEPSTEP_OBJECTIVE_METRIC"
OBJECTIVE_GOAL = "KEEPSTEP_OBJECTIVE_GOAL"
# Which of the objective's measurements to report, as "1,3,9".
OBJECTIVE_REPORT_AT = "KEEPSTEP_OBJECTIVE_REPORT_AT"
DRILL = "KEEPSTEP_DRILL"
# In an elastic job: the shards of a new run whose script names no number.
DEFAULT_SHARDS = "KEEPSTEP_DEFAULT_SHARDS"
WARM_START_STATE = "KEEPSTEP_WARM_START_STATE"
# How many GPUs the container was given.
GPUS = "KEEPSTEP_GPUS"
# The process was started ahead of its attempt.
STANDBY = "KEEPSTEP_STANDBY"

# For the launcher, in bytes.
MEMORY_LIMIT = "KEEPSTEP_MEMORY_LIMIT"
# Also for the launcher: a requirements file within the code, and the image that it is installed for.
REQUIREMENTS = "KEEPSTEP_REQUIREMENTS"
IMAGE = "KEEPSTEP_IMAGE_NAME"
# From the launcher to each Python process: the folder with the installed requirements.
PACKAGES = "KEEPSTEP_PACKAGES"

# For every part in the pod.
ATTEMPT = "KEEPSTEP_ATTEMPT"
ROLE = "KEEPSTEP_ROLE"
INDEX = "KEEPSTEP_INDEX"
POD_DIR = "KEEPSTEP_POD_DIR"
ASSIGNMENT_FILE = "KEEPSTEP_ASSIGNMENT_FILE"
REPORT_FILE = "KEEPSTEP_REPORT_FILE"
REPORT_BYTES = "KEEPSTEP_REPORT_BYTES"
JOB_UID = "KEEPSTEP_JOB_UID"
HAS_EVALUATOR = "KEEPSTEP_HAS_EVALUATOR"

# For the agent.
JOB_NAME = "KEEPSTEP_JOB_NAME"
JOB_NAMESPACE = "KEEPSTEP_JOB_NAMESPACE"
AGENT_LISTEN = "KEEPSTEP_AGENT_LISTEN"
# On the host's network: the port that the script is going to need.
PEER_PORT = "KEEPSTEP_PEER_PORT"
HAS_LAUNCHER = "KEEPSTEP_HAS_LAUNCHER"
# Only the agents of 0.2.0 read it. Later ones go by the `Assignment`.
IS_LEADER = "KEEPSTEP_IS_LEADER"
RUN_URL = "KEEPSTEP_RUN_URL"
STORAGE_ENDPOINT = "KEEPSTEP_STORAGE_ENDPOINT"
STORAGE_REGION = "KEEPSTEP_STORAGE_REGION"
ACCESS_KEY = "AWS_ACCESS_KEY_ID"
SECRET_KEY = "AWS_SECRET_ACCESS_KEY"
SESSION_TOKEN = "AWS_SESSION_TOKEN"
GOOGLE_KEY = "GOOGLE_CREDENTIALS"
AZURE_KEY = "AZURE_STORAGE_KEY"
# What the Secret must have, by the scheme of the storage's URL.
SECRET_KEYS = {"s3": (ACCESS_KEY, SECRET_KEY), "gs": (GOOGLE_KEY,), "az": (AZURE_KEY,)}
# A folder with a file for each of the keys above. Unlike variables, files follow their Secret.
KEYS_DIR = "KEEPSTEP_STORAGE_KEYS_DIR"
ROLE_ARN = "AWS_ROLE_ARN"
TOKEN_FILE = "AWS_WEB_IDENTITY_TOKEN_FILE"
POD_IDENTITY_URL = "AWS_CONTAINER_CREDENTIALS_FULL_URI"
STS_ENDPOINT = "AWS_ENDPOINT_URL_STS"
CA_FILE = "AWS_CA_BUNDLE"
STORAGE_ADDRESSING = "KEEPSTEP_STORAGE_ADDRESSING"
STORAGE_IDENTITY = "KEEPSTEP_STORAGE_IDENTITY"
INSTANCE_PROFILE = "InstanceProfile"
STORAGE_MOUNT = "KEEPSTEP_STORAGE_MOUNT"
# With this before their names, the variables from RUN_URL on describe the warm start's run.
SOURCE_PREFIX = "SOURCE_"
WARM_START_CHECKPOINT = "KEEPSTEP_WARM_START_CHECKPOINT"
# The last checkpoint of the job that the warm start names. Later jobs may have gone on in its run.
WARM_START_UP_TO = "KEEPSTEP_WARM_START_UP_TO"
KEEP_LAST = "KEEPSTEP_KEEP_LAST"
KEEP_BEST = "KEEPSTEP_KEEP_BEST"
KEEP_EVERY_STEPS = "KEEPSTEP_KEEP_EVERY_STEPS"
CODE_SHA256 = "KEEPSTEP_CODE_SHA256"
# The code's archive, if a ConfigMap brings it and not the store.
CODE_FILE = "KEEPSTEP_CODE_FILE"
# The inputs' URLs by their names, as JSON.
INPUTS = "KEEPSTEP_INPUTS"
# What the kubelet allows the pod's volume to hold, in bytes.
DISK_LIMIT = "KEEPSTEP_DISK_LIMIT"
# The job as JSON, to be kept with its run.
JOB_RECORD = "KEEPSTEP_JOB_RECORD"

# For the operator, as JSON. The `keepstep` command reads it there to find the runs of deleted jobs.
DEFAULT_STORAGE = "KEEPSTEP_DEFAULT_STORAGE"
# The namespaces that the operator serves, as "a,b". Empty means all.
NAMESPACES = "KEEPSTEP_NAMESPACES"

# The launcher prints them before an attempt's number. `keepstep logs` tells a kept pod's attempts apart so.
NEXT_ATTEMPT_WORDS = "This pod goes on with attempt"

# A script may use these codes too, so the operator goes by `Report.outcome` and never by them.
EXIT_STOPPED = 75
EXIT_PEER_LOST = 76
# The agent's, when something else has one of the pod's ports.
EXIT_PORT_TAKEN = 98

# How a storage's URL may begin.
BUCKET_URLS = (
    "s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]",
    "gs://[a-z0-9][a-z0-9_.-]{1,220}[a-z0-9]",
    "az://[a-z0-9]{3,24}/[a-z0-9][a-z0-9-]{1,61}[a-z0-9]",
)


def default_run(job: str, uid: str) -> str:
    """The UID keeps a job applied again apart from its namesake."""
    return f"{job}-{uid[:8]}"


def input_prefix(number: int) -> str:
    """Like `SOURCE_PREFIX`, for an input with a storage of its own. They are counted from 0."""
    return f"INPUT_{number}_"


def find_trainer(containers: Sequence[dict[str, Any]]) -> dict[str, Any]:
    by_name = {each.get("name"): each for each in containers}
    return by_name.get("trainer") or by_name.get("tensorflow") or containers[0]
