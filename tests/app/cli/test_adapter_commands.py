import json
import shutil

from support.jobs import listed


def test_check_takes_several_paths_and_fails_if_any_has_an_error(sample, tmp_path, cli):
    paths = [sample / "adapter-sound", sample / "adapter-broken", tmp_path / "absent"]
    status, result = cli.json("check", *paths, "--base", sample / "model", "--runtime", "vLLM")
    assert (status, len(result["reports"])) == (1, 3)
    assert result["reports"][0]["adapter"]["verdict"] == "56 of 56 modules apply to this base, at scale 2.0."
    assert [(each["code"], each["path"]) for each in result["findings"]] == [
        ("nan-values", str(paths[1])),
        ("inf-values", str(paths[1])),
        ("cannot-open", str(paths[2])),
    ]
    assert cli("check", paths[0], paths[0]).stdout.endswith("0 of 2 paths failed.\n")


def test_an_adapter_is_previewed_repaired_and_merged(sample, tmp_path, cli):
    adapter = shutil.copytree(sample / "adapter-broken", tmp_path / "adapter")
    config = json.loads((adapter / "adapter_config.json").read_text())
    del config["lora_alpha"]
    config["target_modules"].append("c_attn")  # Only transformers can say that the base has none.
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    base, flags = ("--base", sample / "model"), ("--alpha", "16", "--zero-non-finite")

    refused = cli("repair", adapter, tmp_path / "repaired")
    assert (refused.returncode, "--alpha" in refused.stdout, "--zero-non-finite" in refused.stdout) == (1, True, True)
    assert "preview" in cli("repair", adapter, *flags).stdout
    assert list(tmp_path.iterdir()) == [adapter]

    status, result = cli.json("repair", adapter, tmp_path / "repaired", *flags, *base)
    assert (status, [each["code"] for each in result["changes"]]) == (0, ["zeroed", "alpha", "target-not-in-base"])
    assert cli.json("merge", result["path"], tmp_path / "merged", *base)[0] == 0
    assert listed(tmp_path / "merged") == listed(sample / "model")
