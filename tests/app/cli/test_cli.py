import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest
import torch
from safetensors.torch import save_file

from support.files import cut, shard, write_sparse
from support.hub_server import serve
from support.jobs import COMMAND, command, command_json
from support.llamas import meta_weights, write_ggml
from weighbridge.app.cli import application
from weighbridge.app.client.spawning import WORKER_COMMAND
from weighbridge.app.main import command_names
from weighbridge.app.state.sweep import SweepRecord
from weighbridge.engine.api.events import PointMeasured


def test_the_sample_can_be_inspected_and_checked(tmp_path, cli):
    status, paths = cli.json("sample", tmp_path / "a b")
    assert (status, paths["model"]) == (0, str(tmp_path / "a b" / "model"))
    status, inspection = cli.json("inspect", paths["model"])
    assert (status, inspection["format"], len(inspection["parts"]), inspection["findings"]) == (0, "safetensors", 4, [])
    assert {"name": "lm_head.weight", "shape": [2048, 384], "dtype": "bfloat16"}.items() <= inspection["tensors"][
        0
    ].items()
    assert cli("check", paths["sound_adapter"]).returncode == 0


def test_check_names_each_bad_tensor_with_its_counts(sample, cli):
    finished = cli("check", sample / "adapter-broken")
    rows = [" ".join(line.split()) for line in finished.stdout.splitlines()]
    assert finished.returncode == 1
    for row in (
        "5.mlp.down_proj.lora_B.weight 12 NaN, first at [0, 5]",
        "6.mlp.down_proj.lora_B.weight 8 NaN, first at [40, 0]",
        "6.self_attn.v_proj.lora_A.weight 1 Inf, first at [3, 17]",
    ):
        assert f"base_model.model.model.layers.{row} adapter_model.safetensors" in rows


@pytest.mark.parametrize("name", ["inspect", "check --no-config"])
def test_an_error_finding_has_every_promised_field_and_exits_1(name, model, cli):
    cut(model / shard(2), 10)
    status, report = cli.json(*name.split(), model)
    assert status == 1
    assert report["findings"] == [
        {
            "severity": "error",
            "code": "file-truncated",
            "file": shard(2),
            "tensor": None,
            "message": f"{shard(2)} is cut short by 10 bytes.",
            "remedy": "Download or copy the file again.",
        }
    ]


@pytest.mark.parametrize(("kind", "part"), [("model", shard(2)), ("adapter-sound", "adapter_model.safetensors")])
def test_a_damaged_shard_in_the_hubs_cache_comes_with_the_command_that_replaces_it(kind, part, sample, tmp_path, cli):
    snapshot = shutil.copytree(sample / kind, tmp_path / "hub/models--me--tuned/snapshots/abc")
    cut(snapshot / part, 10)
    (finding,) = cli.json("check", snapshot, "--no-config")[1]["findings"]
    download = f"hf download me/tuned {part} --revision abc --cache-dir {tmp_path}/hub --force-download"
    assert finding["remedy"] == f"Download it again: {download}"


def test_load_and_spectrum_run_from_the_command_line(sample, cli):
    assert cli.json("load", sample / "model", "--device", "cpu")[1]["tensor_count"] == 75
    assert "Effective rank" in cli("spectrum", sample / "adapter-sound", "model.layers.0.mlp.up_proj").stdout


def test_a_refused_job_prints_one_json_object_too(tmp_path, cli):
    status, report = cli.json("check", tmp_path / "gone")
    assert (status, [finding["code"] for finding in report["findings"]]) == (1, ["cannot-open"])


def test_a_refused_path_and_a_report_that_cannot_be_written_are_both_reported(tmp_path, cli):
    status, report = cli.json("check", tmp_path / "gone", "--report", "/proc/a.md")
    assert (status, [finding["code"] for finding in report["findings"]]) == (1, ["cannot-open", "cannot-write"])


def test_sweep_prints_a_table_and_a_line_of_python(sample, cli):
    flags = ("--kernel", "mlp", "--tokens", "0.5k", "--chunks", "64, 256", "--repeats=1", "--budget", "6MiB")
    finished = cli("sweep", sample / "model", *flags)
    lines = finished.stdout.splitlines()
    assert [line.split()[0] for line in lines[3:6]] == ["untiled", "64", "256"]
    assert "patch(model, mlp_chunk_tokens=" in lines[-1]


@pytest.mark.parametrize(
    "arguments", [["check"], ["sweep", "--tokens", "lots"], ["sweep", "--kernel", "x"], ["chek", "x"]]
)
def test_wrong_usage_exits_2(arguments, cli):
    finished = cli(*arguments)
    assert (finished.returncode, finished.stdout) == (2, "")


def test_the_entry_point_knows_every_command():
    assert command_names() == {each.name for each in application.build_cli().registered_commands}


def test_names_from_a_file_stay_text(tmp_path, cli):
    save_file({"[red]x[/red]\x1b[2J:smile:": torch.tensor([float("nan")])}, tmp_path / "x.safetensors")
    for name in ("inspect", "check"):
        printed = cli(name, tmp_path).stdout
        assert "[red]x[/red]\\x1b[2J:smile:" in printed
        assert "\x1b" not in printed


def test_a_folder_whose_name_is_not_utf8_opens(model):
    folder = model.rename(model.with_name(os.fsdecode(b"caf\xe9")))
    assert command_json("check", folder, "--no-config")[1]["path"] == str(folder)
    assert command("inspect", folder).returncode == 0


def test_python_files_in_a_checkpoint_are_not_imported_from_the_current_folder(model):
    (model / "numpy.py").write_text("raise SystemExit('it ran')")
    script = "from weighbridge.app.main import main; main()"
    assert (
        subprocess.run([COMMAND[0], "-P", "-c", script, "check", ".", "--no-config"], cwd=model, check=False).returncode
        == 0
    )


def test_ctrl_c_cancels(tmp_path):
    huge = write_sparse(tmp_path / "huge.safetensors", 1 << 40)
    with subprocess.Popen([*COMMAND, "check", huge], stderr=subprocess.PIPE, text=True) as running:
        while not psutil.Process(running.pid).children():
            time.sleep(0.05)
        running.send_signal(signal.SIGINT)
        assert (running.communicate()[1], running.returncode) == ("Cancelled.\n", 130)


def test_a_sweep_whose_worker_dies_still_prints_its_points(monkeypatch, cli_with_worker):
    add_event = SweepRecord.add_event

    def add_event_then_kill(record, event):
        add_event(record, event)
        if isinstance(event, PointMeasured) and event.step == 2:
            next(child for child in psutil.Process().children() if child.cmdline() == [*WORKER_COMMAND]).kill()

    monkeypatch.setattr(SweepRecord, "add_event", add_event_then_kill)
    status, report = cli_with_worker.json("sweep", "--hidden=64", "--intermediate=256", "--dtype=fp32", "--repeats=999")
    assert status == 1
    assert report["points"][0]["peak_bytes"] < report["baseline"]["peak_bytes"]
    assert "memory ran out" in report["findings"][0]["message"]


def test_opening_the_window_without_a_display_gives_a_message():
    bare = {name: value for name, value in os.environ.items() if "DISPLAY" not in name and name != "QT_QPA_PLATFORM"}
    finished = command(env=bare)
    assert (finished.returncode, "there is no display" in finished.stderr) == (1, True)


def test_a_hub_id_fetches_one_copy_of_the_weights_and_then_opens_offline(model, tmp_path, monkeypatch, cli_with_worker):
    (model / "pytorch_model.bin").write_bytes(b"a second copy")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    with serve(model) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        assert cli_with_worker.json("check", "org/tiny", "--no-config")[1]["tensor_count"] == 75
        assert "pytorch_model.bin" not in hub.fetched
        assert "spelling" in cli_with_worker.json("check", "org/typo")[1]["findings"][0]["remedy"]
        assert "is gated" in cli_with_worker.json("check", "org/gated")[1]["findings"][0]["message"]
    cli_with_worker.stop_worker()
    assert cli_with_worker.json("check", "org/tiny", "--no-config")[0] == 0
    next((tmp_path / "hub").rglob(shard(2))).unlink()
    assert cli_with_worker.json("check", "org/tiny", "--no-config")[1]["findings"][0]["code"] == "download-failed"


def test_a_hub_id_is_inspected_from_its_headers_alone(model, tmp_path, monkeypatch, cli_with_worker):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    with serve(model) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        local = cli_with_worker.json("inspect", model)[1]
        cut(model / shard(3), 9)
        status, remote = cli_with_worker.json("inspect", "org/tiny")
    assert sorted(hub.fetched) == ["config.json", "model.safetensors.index.json"]
    assert (status, remote["on_hub"], remote["findings"][0]["message"]) == (
        1,
        True,
        f"{shard(3)} is cut short by 9 bytes.",
    )
    assert remote["tensors"] == [tensor for tensor in local["tensors"] if tensor["file"] != shard(3)]


def test_a_ggml_checkpoint_is_consolidated_compared_and_measured(tmp_path, cli):
    write_ggml(tmp_path / "x.bin", meta_weights(), 2)
    written = cli(
        "consolidate", "x.bin", "out", "--set", "rope_theta=1e6", "--shard-size", "100 kB", "--no-config", cwd=tmp_path
    )
    assert (written.returncode, "assumed: rms_norm_eps = 1e-06, max_position_embeddings = 2048." in written.stdout) == (
        0,
        True,
    )
    assert cli("diff", "x.bin.1", "out", cwd=tmp_path).stdout.endswith("No difference in 21 tensors.\n")
    assert "Std dev" in cli("stats", "out", "lm_head.weight", cwd=tmp_path).stdout
    assert "attention.wq" in cli("stats", "x.bin", cwd=tmp_path).stdout
    status, refusal = cli.json("consolidate", "x.bin", "out", cwd=tmp_path)
    assert (status, refusal["findings"][0]["code"]) == (1, "target-exists")
