import pytest

from tests.support.processes import read_metrics, succeed


@pytest.mark.hub
def test_smollm2_gets_signal_in_its_first_rounds(tmp_path):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    output = succeed("join", "--model", model, "--home", tmp_path, "--rounds", 4, "--seed", 0)
    lines = read_metrics(tmp_path)
    assert "plain path" not in output
    assert sum(line["groups_local"] - line["groups_flat"] for line in lines) >= 4
    stepped = [line for line in lines if line["tokens_trained"]]
    assert len(stepped) >= 2
    assert all(line["grad_norm"] > 0 and line["sampler_gap"] < 0.15 for line in stepped)
