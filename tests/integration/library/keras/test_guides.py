"""Models as the Keras guides write them, ported with three lines. See docs/reference/tested.md."""

import signal
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from tests.guides import alike, generative, recipes, sequences, structured, vision
from tests.guides.running import on_workers, with_plain_keras

pytestmark = pytest.mark.slow

# Words of what the library must say where workers differ from one process.
COUPLED, NORMALIZED, SPARSE = "compares the examples", "pass it synchronized=True", "repeated rows"
SUMMED, AVERAGED = "is a sum over the examples", "the values are then averaged"
DIFFERENT = {COUPLED, NORMALIZED, SUMMED, AVERAGED}

SHAPES = {"two-workers": {"workers": 2}, "shards": {"workers": 1, "shards": 3}}


@dataclass(frozen=True)
class Model:
    script: Callable
    # It draws random numbers in its steps.
    noisy: bool = False
    says: tuple[str, ...] = ()
    in_plain_keras: tuple[Callable, ...] = ()
    # Of each array's largest value.
    tolerance: float = 2e-5


MODELS = [
    Model(generative.gan, noisy=True),
    Model(generative.wasserstein_gan, noisy=True, tolerance=2e-4),  # XLA rounds a gradient that cancels
    Model(generative.vae, noisy=True),
    Model(generative.quantized_autoencoder, says=(SPARSE,)),
    Model(generative.diffusion, noisy=True),
    Model(recipes.distillation),
    Model(recipes.contrastive, says=(COUPLED,)),
    Model(recipes.contrastive_gathered),
    Model(recipes.supervised_contrastive),
    Model(recipes.self_distillation),
    Model(recipes.sharpness_aware),
    Model(recipes.adversarial),
    Model(recipes.accumulation_by_hand),
    Model(recipes.averaged_weights),
    Model(recipes.weight_averaging_callback),
    Model(recipes.annealed_penalty),
    Model(recipes.summed_activity),
    Model(recipes.summed_loss),
    Model(recipes.running_total, says=(AVERAGED,)),
    Model(vision.augmented_convnet, noisy=True),
    Model(vision.batch_normalization, says=(NORMALIZED,)),
    Model(vision.synchronized_normalization, tolerance=1e-4),  # Keras has another formula for the variance
    Model(vision.fine_tuning),
    Model(vision.low_rank_adaptation),
    Model(vision.mixed_precision, tolerance=5e-3),  # float16 has three digits
    Model(vision.spectral_normalization),
    Model(vision.segmentation),
    Model(vision.dice_loss, says=(COUPLED,)),
    Model(vision.siamese),
    Model(vision.mixup),
    Model(sequences.raw_text, says=(SPARSE,)),
    Model(sequences.padded_batches, says=(SPARSE,)),
    Model(sequences.ragged_batches, says=(SPARSE,)),
    Model(sequences.transformer, noisy=True),
    Model(sequences.ignored_class, says=(SPARSE,)),
    Model(sequences.loss_masked_by_hand, says=(COUPLED, SPARSE)),
    Model(sequences.endpoint_layer),
    Model(sequences.stateful_rnn),
    Model(sequences.forecasting),
    Model(structured.several_inputs_and_outputs, in_plain_keras=(alike.known_batch_sizes,)),
    Model(structured.imbalanced_classes),
    Model(structured.regression),
    Model(structured.sparse_autoencoder),
    Model(structured.metric_function),
    Model(structured.metric_class),
    Model(structured.feature_space),
    Model(structured.wide_and_deep, says=(SPARSE,)),
    Model(structured.recommender, says=(SPARSE,)),
    Model(structured.sparse_features, in_plain_keras=(alike.without_xla,)),
]


@pytest.fixture(scope="module", params=MODELS, ids=lambda each: each.script.__name__)
def model(request):
    return request.param


@pytest.fixture(scope="module")
def calm(model, tmp_path_factory):
    """The model's uninterrupted run."""

    @cache
    def run(*changes, **shape):
        folder = tmp_path_factory.mktemp(model.script.__name__)
        return on_workers(
            model.script, folder / "calm", folder / "run", changes=changes, export=True, **shape
        )

    return run


@pytest.fixture(scope="module")
def expected(model, tmp_path_factory):
    changes = [alike.same_noise] * model.noisy + [alike.dense_gradients] * (SPARSE in model.says)
    changes += model.in_plain_keras
    (results,) = with_plain_keras(
        model.script, tmp_path_factory.mktemp("plain") / "run", changes=changes
    ).results
    return results


@pytest.mark.parametrize("shape", SHAPES)
def test_it_matches_plain_keras_or_says_why_not(model, shape, calm, expected):
    workers = calm(*[alike.same_noise] * model.noisy, **SHAPES[shape])
    first, *others = workers.results

    assert list(map(bits, others)) == [bits(first)] * (SHAPES[shape]["workers"] - 1)
    assert shapes(first) == shapes(expected)
    assert {words for words in (*DIFFERENT, SPARSE) if words in workers.output} == set(model.says)
    errors = {name: error(first[name], each) for name, each in expected.items()}
    wrong = {name: each for name, each in errors.items() if not each <= model.tolerance}
    if DIFFERENT.isdisjoint(model.says):
        assert wrong == {}
    else:
        assert wrong, "The library warns of a difference that is not there."


@pytest.mark.parametrize("shape", SHAPES)
def test_it_ends_with_the_same_bits_after_one_of_two_workers_was_killed(model, shape, calm, tmp_path):
    shape = SHAPES[shape]
    expected, two = calm(**shape), {**shape, "workers": 2}
    killed = on_workers(
        model.script, tmp_path / "killed", tmp_path / "run", signal=signal.SIGKILL, step=6, **two
    )
    assert killed.codes[1] == -signal.SIGKILL, killed.output
    resumed = on_workers(model.script, tmp_path / "resumed", tmp_path / "run", **shape)

    assert list(map(bits, resumed.results)) == list(map(bits, expected.results))
    # From the step that the survivor saved, or else from the periodic checkpoint before it.
    assert min(resumed.trace) in [(6, ""), (7, "")]
    assert killed.trace | resumed.trace == expected.trace


def bits(results):
    return {name: each.tobytes() for name, each in results.items()}


def shapes(results):
    return {name: each.shape for name, each in results.items()}


def error(found, expected):
    """Values below 0.01 count as that, since some are rounding alone: a bias's gradient that cancels, say."""
    return float(np.abs(found.astype(float) - expected).max() / max(np.abs(expected).max(), 0.01))
