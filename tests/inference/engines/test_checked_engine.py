import pytest

from swarmnode.inference.engines.checked_engine import CheckedEngine
from swarmnode.inference.engines.engine import Request
from tests.support.models import disturb, load_policy


@pytest.mark.parametrize(
    ("other", "cause"),
    [("same", None), ("base", "ignores this model's adapter"), ("unrelated", "differs from")],
)
@pytest.mark.slow
def test_a_sampler_that_disagrees_with_the_trainer_is_replaced(tiny_model, told, other, cause):
    policy = disturb(load_policy(tiny_model("llama")))
    theirs = (
        policy if other == "same" else load_policy(tiny_model("llama" if other == "base" else "gpt_neox"))
    )
    builtin, request = policy.sampler.engine, Request([[5, 6, 7], [8, 9]], 2, 12, None, lambda *_: False)
    engine = CheckedEngine(
        theirs.sampler.engine,
        object() if other == "same" else builtin,
        policy._logprobs,
        policy._base_logprobs,
    )
    assert engine.generate(request) == builtin.generate(request)
    assert cause in told.text if cause else not told.text
