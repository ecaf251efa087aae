from support.steps import save_small
from weighbridge.app.present.cards import parse_card


def test_fit_plans_and_measures(tmp_path, cli):
    model = save_small(tmp_path, "llama", num_hidden_layers=2, max_position_embeddings=128)
    flags = ("--tokens=64", "--lora-rank=4", "--dtype=fp32", "--checkpointing", "--budget", "1 GiB", "--measure")
    status, plan = cli.json("fit", model, *flags, "--device", "cpu")
    assert (status, {each["severity"] for each in plan["findings"]} - {"note"}) == (0, set())
    for name in ("stock", "tiled"):
        assert plan[name]["fits"] and plan[name]["margin_bytes"] == 2**30 - plan[name]["total_bytes"]
        assert 0.95 < plan[name]["step_bytes"] / plan["measured"][name]["step_bytes"] < 1.05
    assert abs(plan["measured"]["stock"]["loss"] - plan["measured"]["tiled"]["loss"]) < 1e-4


def test_a_card_is_found_however_it_is_typed():
    assert {parse_card(name) for name in ("RTX 3090", "3090", "NVIDIA GeForce RTX-3090")} == {24 << 30}
    assert parse_card("a100-80g") == 2 * parse_card("A100 40GB")
