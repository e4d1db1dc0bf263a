"""Every case, in the order of docs/reference/performance.md."""

from bench.case import Case
from bench.elastic.cases import JOIN, SHRINK, SHRINK_KILL
from bench.elastic.replay import SPOT_REPLAY
from bench.library.fit import EMBEDDINGS, FIT_CNN, FIT_MLP, SHARDS_CNN, SHARDS_MLP
from bench.library.loading import LOAD_BATCHES, LOAD_EXAMPLES
from bench.library.save import SAVE, SAVE_FROZEN, SAVE_WAITING
from bench.library.transfer import TRANSFER
from bench.operator_scale.cases import GROWTH, LARGE_JOB, LARGE_RESIZE, MANY_JOBS
from bench.page.cases import PAGE_CURVES, PAGE_JOBS
from bench.pytorch.losses import TORCH_KILLS, TORCH_LOSS
from bench.pytorch.speed import TORCH_CNN, TORCH_MLP
from bench.recovery.cases import EVICTION, GOODPUT_UNDER_EVICTIONS, KILL, LARGE_STATE, NO_SPARE
from bench.recovery.real_models import LONG_RUN, REAL_MODELS
from bench.sweeps.cases import SWEEP

CASES: dict[str, Case] = {
    case.name: case
    for case in (
        *REAL_MODELS,
        LONG_RUN,
        EVICTION,
        NO_SPARE,
        KILL,
        LARGE_STATE,
        GOODPUT_UNDER_EVICTIONS,
        SHRINK,
        SHRINK_KILL,
        JOIN,
        SHARDS_MLP,
        SHARDS_CNN,
        SPOT_REPLAY,
        TORCH_MLP,
        TORCH_CNN,
        TORCH_LOSS,
        TORCH_KILLS,
        SAVE,
        SAVE_WAITING,
        SAVE_FROZEN,
        TRANSFER,
        FIT_MLP,
        FIT_CNN,
        *EMBEDDINGS,
        LOAD_BATCHES,
        LOAD_EXAMPLES,
        LARGE_RESIZE,
        MANY_JOBS,
        LARGE_JOB,
        GROWTH,
        SWEEP,
        PAGE_JOBS,
        PAGE_CURVES,
    )
}
