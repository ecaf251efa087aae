import shutil
from contextlib import nullcontext

import pytest
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import Trainer, TrainingArguments

from support.distributed import save_zero
from support.files import cut
from support.jobs import check, failure_of, opened, returned
from support.models import as_peft, tiny_lm
from weighbridge.engine.api.requests import Consolidate
from weighbridge.engine.checkpoints.checks.resuming import check_resuming, saved_values

STEPS = 4


def trainer(folder, *, is_lora=False, **settings):
    tokens = torch.randint(3, 90, (16, 6), generator=torch.Generator().manual_seed(0))
    defaults = {"max_steps": STEPS, "save_steps": 1, "per_device_train_batch_size": 2, "learning_rate": 0.01}
    arguments = TrainingArguments(str(folder), use_cpu=True, report_to=[], disable_tqdm=True, **defaults | settings)
    model = tiny_lm(num_hidden_layers=1, tie_word_embeddings=False)
    rows = [{"input_ids": row, "labels": row} for row in tokens]
    return Trainer(as_peft(model) if is_lora else model, arguments, train_dataset=rows)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run of three checkpoints, and the weights that its fourth step gave."""
    root = tmp_path_factory.mktemp("trained")
    trainer(root / "run").train()
    (root / "run/checkpoint-4").rename(root / "final")
    return root


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained / "run", tmp_path / "run")


def findings(path):
    return returned(check_resuming(opened(path)))


def verdicts(path):
    return [(each.severity, each.code, each.file) for each in findings(path)]


def poison_optimizer(path):
    state = torch.load(path)
    state["state"][2]["exp_avg"][0, 0] = torch.nan
    torch.save(state, path)


DAMAGE = {
    "cut": lambda path: cut(path, 50),
    "absent": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "with a BOM": lambda path: path.write_text(path.read_text(), "utf-8-sig"),
    "NaN": poison_optimizer,
    "intact": lambda path: None,
}
CASES = [
    ("optimizer.pt", "intact", True),
    ("optimizer.pt", "cut", False),
    ("optimizer.pt", "absent", False),
    ("optimizer.pt", "NaN", False),
    ("scheduler.pt", "absent", False),
    ("scheduler.pt", "empty", False),
    ("trainer_state.json", "absent", False),
    ("trainer_state.json", "cut", False),
    ("trainer_state.json", "with a BOM", False),
    ("rng_state.pth", "cut", False),
    ("rng_state.pth", "absent", True),
    ("training_args.bin", "cut", True),
    ("model.safetensors", "cut", False),
    ("model.safetensors", "absent", False),
]


@pytest.mark.parametrize(("file", "damage", "resumes"), CASES)
def test_the_last_checkpoint_that_can_be_resumed_is_named(file, damage, resumes, run):
    DAMAGE[damage](run / "checkpoint-3" / file)
    (finding,) = findings(run)
    assert (finding.severity, finding.code) == (("note", "can-resume") if resumes else ("warning", "cannot-resume"))
    assert finding.file == "checkpoint-3"
    assert resumes or "Resume from checkpoint-2" in finding.remedy


@pytest.mark.slow
@pytest.mark.parametrize(("file", "damage", "resumes"), CASES)
def test_trainer_reaches_the_same_weights_in_just_those_cases(file, damage, resumes, run, trained):
    DAMAGE[damage](run / "checkpoint-3" / file)
    resumed = trainer(run, save_strategy="no")
    try:
        resumed.train(resume_from_checkpoint=True)
    except Exception:
        assert not resumes
    else:
        expected = load_file(trained / "final/model.safetensors")
        assert all(torch.equal(value, expected[name]) for name, value in resumed.model.state_dict().items()) == resumes


def test_one_checkpoint_is_judged_by_itself_and_points_to_an_earlier_one(run):
    cut(run / "checkpoint-2/optimizer.pt", 50)
    assert verdicts(run / "checkpoint-3") == [("note", "can-resume", "checkpoint-3")]
    (finding,) = findings(run / "checkpoint-2/model.safetensors")
    assert ("optimizer.pt is cut short" in finding.message, "checkpoint-1" in finding.remedy) == (True, True)
    assert verdicts(run) == [("note", "can-resume", "checkpoint-3"), ("warning", "cannot-resume", "checkpoint-2")]


def test_a_checkpoint_whose_weights_diverged_is_passed_over(run):
    for step in (2, 3):
        weights = load_file(path := run / f"checkpoint-{step}/model.safetensors")
        save_file(weights | {"model.norm.weight": torch.full((32,), torch.nan)}, path)
    report = check(run)
    assert report.findings[0].code == "nan-values"
    assert "Resume from checkpoint-1" in next(each.remedy for each in report.findings if each.code == "cannot-resume")
    assert report.resume_from == check(run / "checkpoint-3").resume_from == str(run / "checkpoint-1")


def test_a_large_optimizer_is_sampled_in_every_tensor(run, monkeypatch):
    monkeypatch.setattr(saved_values, "OPTIMIZER_SAMPLE_BYTES", 4096)
    assert "sampled for NaN and Inf: 4.00 KiB" in findings(run)[0].message
    poison_optimizer(run / "checkpoint-3/optimizer.pt")
    assert "optimizer.pt holds NaN" in findings(run)[0].message


def test_a_cut_scaler_and_an_unfinished_save_are_reported(run):
    torch.save({"scale": 65536.0}, run / "checkpoint-3/scaler.pt")
    (run / "tmp-checkpoint-4").mkdir()
    assert verdicts(run) == [("note", "can-resume", "checkpoint-3"), ("note", "cannot-resume", "tmp-checkpoint-4")]
    cut(run / "checkpoint-3/scaler.pt", 50)
    assert "scaler.pt is cut short" in findings(run)[0].message


def test_an_adapter_run_with_save_only_model_gets_a_note(tmp_path):
    trainer(tmp_path, is_lora=True, save_only_model=True, max_steps=2).train()
    for path in (tmp_path, tmp_path / "checkpoint-2"):
        (finding,) = findings(path)
        assert (finding.severity, finding.code, "save_only_model" in finding.remedy) == ("note", "cannot-resume", True)


def test_a_finished_model_is_not_taken_for_a_checkpoint_but_a_renamed_checkpoint_is(run):
    copy = (run / "checkpoint-3").rename(run.parent / "best")
    assert verdicts(copy) == [("note", "can-resume", "best")]
    for name in ("optimizer.pt", "scheduler.pt"):
        (copy / name).unlink()
    assert findings(copy) == []


def test_a_run_that_trainer_did_not_write_gets_no_verdict(run):
    for path in run.glob("*/*"):
        if path.name not in ("model.safetensors", "config.json"):
            path.unlink()
    assert findings(run) == findings(run / "checkpoint-3") == []


def test_a_run_opens_its_latest_weights_but_is_not_consolidated_as_one_model(run, tmp_path):
    (run / "checkpoint-9").mkdir()
    (run / "checkpoint-10").symlink_to(run)
    assert opened(run).path == run / "checkpoint-3"
    assert "checkpoint-3" in failure_of(Consolidate(str(run), str(tmp_path / "out"))).remedy


def test_a_sharded_fsdp_checkpoint_needs_its_optimizers_metadata(run):
    from torch.distributed import checkpoint as dcp

    step = run / "checkpoint-3"
    dcp.save({"model": load_file(step / "model.safetensors")}, checkpoint_id=step / "pytorch_model_fsdp_0")
    dcp.save({"optimizer": torch.load(step / "optimizer.pt")}, checkpoint_id=step / "optimizer_0")
    for name in ("model.safetensors", "optimizer.pt"):
        (step / name).unlink()
    assert verdicts(run) == verdicts(step / "pytorch_model_fsdp_0") == [("note", "can-resume", "checkpoint-3")]
    (step / "optimizer_0/.metadata").unlink()
    assert "In optimizer_0, .metadata is missing" in findings(run)[0].message


@pytest.mark.parametrize(
    ("lost", "reason"),
    [
        (None, "can be resumed"),
        ("latest", "The file latest"),
        ("global_step7/*rank_1_*optim_states.pt", "optim_states.pt is missing"),
    ],
)
def test_a_deepspeed_checkpoint_needs_its_tag_and_every_rank(lost, reason, run):
    step = run / "checkpoint-3"
    for path in save_zero(load_file(step / "model.safetensors"), step, 2, 2).glob("*optim_states.pt"):
        states = torch.load(path)
        states["optimizer_state_dict"]["base_optimizer_state"] = {"state": {0: {"exp_avg": torch.ones(3)}}}
        torch.save(states, path)
    (step / "optimizer.pt").unlink()
    if lost:
        next(step.glob(lost)).unlink()
    assert reason in findings(run)[0].message


@pytest.mark.parametrize("file", ["optimizer.pt", "trainer_state.json", "rng_state.pth", "model.safetensors"])
def test_a_folder_or_a_broken_link_in_place_of_a_file_is_a_fault(file, run):
    for step, replace in ((2, lambda path: path.symlink_to("nowhere")), (3, lambda path: path.mkdir())):
        (path := run / f"checkpoint-{step}" / file).unlink()
        replace(path)
    assert "Resume from checkpoint-1" in findings(run)[0].remedy


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_second_adapter_must_be_whole_since_trainer_loads_it_too(tmp_path, is_cut):
    def with_reference():
        (made := trainer(tmp_path, is_lora=True, max_steps=2)).model.add_adapter("ref", made.model.active_peft_config)
        return made

    with_reference().train()
    if is_cut:
        cut(tmp_path / "checkpoint-2/ref/adapter_model.safetensors", 50)
    with pytest.raises(SafetensorError) if is_cut else nullcontext():
        with_reference().train(resume_from_checkpoint=True)
    assert [each.code for each in findings(tmp_path)] == ["cannot-resume" if is_cut else "can-resume"]


def test_a_scripts_own_pickle_in_a_runs_folder_is_not_taken_for_the_model(run):
    torch.save({"seed": 3}, run / "args.pt")
    assert {each.code for each in check(run).findings} == {"training-run", "can-resume", "tokenizer-missing"}
