"""What twelve processes of DeepSpeed and of FSDP save, each in a file of its own."""

import shutil
import tarfile

import anyweights
import deepspeed_cases
import fsdp_cases
import pytest
import ranks
import safetensors.torch
import torch
from anyweights.distributed import load_into
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from support import (
    ROOT,
    assert_same,
    converted,
    failure,
    flip_a_bit_of,
    loaded_among_others,
    notes_of,
    run,
    run_json,
)
from teams import together

BF16_OPTIMIZER = "case_stage_1_with_the_bf16_optimizer"  # zero_to_fp32.py refuses it.
OF_DTENSORS = ["fsdp", "replicas_of_shards", "with_tensor_parallelism", "placements"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    failures = ranks.launch([deepspeed_cases, fsdp_cases], 12, folder)
    assert not any(failures.values()), "".join(failures.values())
    return folder


@pytest.fixture
def copy(written, tmp_path):
    return lambda path: shutil.copytree(written / f"case_{path}", tmp_path / "copy")


def expected(written, case):
    return torch.load(written / f"case_{case}/expected.pt")


def test_the_bf16_optimizer_gives_the_modules_weights(written):
    folder = written / f"{BF16_OPTIMIZER}/global_step1"
    module = torch.load(folder / "mp_rank_00_model_states.pt", weights_only=False)["module"]
    ours = anyweights.load(folder)
    assert ours["wide.weight"].dtype == torch.float32
    assert_same({name: tensor.to(module[name].dtype) for name, tensor in ours.items()}, module)


@pytest.mark.parametrize("case", sorted(set(ranks.cases_of(deepspeed_cases)) - {BF16_OPTIMIZER}))
def test_zero_gives_what_its_own_script_does(written, case):
    theirs = get_fp32_state_dict_from_zero_checkpoint(written / case)
    ours = anyweights.load(written / case)
    # In stage 1, the script leaves the frozen ones out. It also makes buffers F32.
    torch.manual_seed(0)
    start = deepspeed_cases.Network().state_dict()
    for name in ("frozen.weight", "frozen.bias") if "without_frozen" not in case else ():
        theirs.setdefault(name, start[name].to(ours[name].dtype))
    assert_same({k: v.float() if "running" in k else v for k, v in ours.items()}, theirs)
    assert list(ours) == [name for name in start if name in ours]
    assert not torch.equal(ours["wide.weight"], start["wide.weight"])
    assert ours["head.weight"].data_ptr() == ours["embedding.weight"].data_ptr()
    run("verify", written / case)
    run("scan", written / case, "--allow-frameworks")


def test_zero_opens_from_a_trainers_folder_its_step_or_an_archive(copy, tmp_path):
    folder = copy("stage_3")
    whole = anyweights.load(folder)
    with tarfile.open(tmp_path / "run.tar", "w") as archive:
        archive.add(folder, "run")
    assert_same(converted(tmp_path / "run.tar"), whole)
    assert_same(anyweights.load(folder / "global_step1"), whole)
    shutil.copytree(folder / "global_step1", folder / "global_step0")
    torch.save({"cpu": torch.ones(1)}, folder / "rng_state_0.pth")
    (folder / "latest").write_text("global_step1\r\n")
    (folder / "config.json").write_text("{}")
    assert "'global_step0/'" in notes_of("inspect", folder)["files_not_read"]
    run("convert", folder, tmp_path / "out")
    assert (tmp_path / "out/config.json").exists()
    assert_same(safetensors.torch.load_file(tmp_path / "out/model.safetensors"), whole)
    torch.save({"joined": torch.ones(1)}, folder / "rng_state_0.pth")
    (folder / "rng_state_0.pth").rename(folder / "final.pt")
    assert list(loaded_among_others(folder)) == ["joined"]


def test_latest_leads_nowhere_else(copy, written):
    folder = copy("stage_2")
    shutil.rmtree(folder / "global_step1")
    (folder / "global_step1").symlink_to(written / "case_stage_2/global_step1")
    assert "holds no model" in failure("inspect", folder)
    for tag in (str(written / "case_stage_2/global_step1"), "..", ""):
        (folder / "latest").write_text(tag)
        assert "no folder beside it" in failure("inspect", folder)


@pytest.mark.parametrize(
    ("path", "name", "rank"),
    [
        ("stage_2/global_step1", "zero_pp_rank_{}_mp_rank_00_optim_states.pt", 11),
        ("stage_3/global_step1", "zero_pp_rank_{}_mp_rank_00_optim_states.pt", 0),
        ("stage_3/global_step1", "zero_pp_rank_{}_mp_rank_00_model_states.pt", 10),
        ("fsdp/actor", "model_world_size_12_rank_{}.pt", 0),
        ("replicas_of_shards/actor", "model_world_size_12_rank_{}.pt", 11),
        ("without_collectives/actor", "__{}.metadata", 4),
    ],
)
def test_a_missing_rank_is_named(copy, path, name, rank):
    folder = copy(path)
    (folder / name.format(rank)).unlink()
    assert f"lacks the file of rank {rank}, of 12 ranks" in failure("inspect", folder)


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("stage_3/global_step1/zero_pp_rank_2_mp_rank_00_model_states.pt", "of [13, 7]"),
        ("stage_2/global_step1/zero_pp_rank_2_mp_rank_00_optim_states.pt", "DeepSpeed ZeRO"),
        ("fsdp/actor/model_world_size_12_rank_2.pt", "[3, 6] of [28, 6]"),
    ],
)
def test_one_ranks_file_says_what_it_is_a_part_of(written, tmp_path, path, words):
    path = written / f"case_{path}"
    assert words in notes_of("convert", path, tmp_path / "out.safetensors")["one_rank"]
    with pytest.warns(anyweights.LossWarning, match="one rank's file"):
        anyweights.convert(path, tmp_path / "again.safetensors", skip_unsupported=True)


def test_a_whole_module_of_stage_2_is_no_part(written):
    path = written / "case_stage_2/global_step1/mp_rank_00_model_states.pt"
    assert "one_rank" not in notes_of("inspect", path)


def edit(path, change):
    state = torch.load(path, weights_only=False)
    change(state)
    torch.save(state, path)


@pytest.mark.parametrize(
    ("rank", "change", "words"),
    [
        (0, lambda state: state["param_shapes"][0].popitem(), "another number of values"),
        (0, lambda state: state.update(shared_params={}), "only a placeholder"),
        (0, lambda state: state.update(ds_autoep_layers=[{}]), "AutoEP"),
        (5, lambda state: state.update(global_steps=9), "another step"),
        (5, lambda state: state["frozen_param_fragments"].popitem(), "part of the frozen"),
    ],
)
def test_what_does_not_add_up_in_zero_is_an_error(copy, tmp_path, rank, change, words):
    folder = copy("stage_3/global_step1")
    edit(folder / f"zero_pp_rank_{rank}_mp_rank_00_model_states.pt", change)
    assert words in failure("convert", folder, tmp_path / "out.safetensors")


def test_model_parallelism_is_refused_and_a_flipped_bit_is_found(copy, tmp_path):
    folder = copy("stage_2/global_step1")
    path = folder / "zero_pp_rank_3_mp_rank_00_optim_states.pt"
    state = torch.load(path, weights_only=False)["optimizer_state_dict"]
    flip_a_bit_of(path, state["single_partition_of_fp32_groups"][0])
    assert "checksum" in failure("convert", folder, tmp_path / "out.safetensors")
    shutil.copy(folder / "mp_rank_00_model_states.pt", folder / "mp_rank_01_model_states.pt")
    assert "tensor, pipeline or expert parallelism" in failure("inspect", folder)


@pytest.mark.parametrize("case", OF_DTENSORS)
def test_dtensors_come_back_whole(written, case):
    folder = written / f"case_{case}/actor"
    found = loaded_among_others(folder)
    assert_same(found, expected(written, case))
    assert list(found) == list(expected(written, case))
    assert list(notes_of("inspect", folder)) == ["files_not_read"]
    assert {result["verdict"] for result in run_json("scan", folder)["results"]} == {"data only"}


def test_a_partial_sum_is_refused(written, tmp_path):
    folder = written / "case_partial_sums/actor"
    assert "which is not a shard" in failure("convert", folder, tmp_path / "out.safetensors")


def test_ranks_that_hold_other_values_under_one_name_are_not_taken_for_copies(written, tmp_path):
    folder = written / "case_values_of_each_rank/actor"
    assert "several meshes" in failure("convert", folder, tmp_path / "out.safetensors")
    assert "'counter' and 'late'" in notes_of("inspect", folder)["ranks_differ"]
    assert sorted(converted(folder, "--skip-unsupported")) == ["copied", "counter", "late"]


def test_verls_config_comes_along(copy, written, tmp_path):
    folder = copy("fsdp/actor")
    (folder / "huggingface").mkdir()
    (folder / "huggingface/config.json").write_text('{"dtype": "float32"}')
    run("convert", folder, tmp_path / "out", "--dtype", "bf16")
    assert (tmp_path / "out/config.json").read_text() == '{"dtype": "bfloat16"}'


def test_other_names_do_if_they_have_the_rank(copy, written):
    folder = copy("fsdp/actor")
    for path in list(folder.iterdir()):
        rank = path.stem.rpartition("_")[2]
        path.rename(folder / f"ckpt-rank{rank}.pth") if "model" in path.name else path.unlink()
    assert_same(anyweights.load(folder), expected(written, "fsdp"))
    shutil.copy(folder / "ckpt-rank1.pth", folder / "ckpt-rank2.pth")
    assert "rank 1 saved it" in failure("inspect", folder)
    (folder / "ckpt-rank11.pth").unlink()
    assert "lacks the file of rank 11" in failure("inspect", folder)


def test_rank_files_with_no_dtensor_are_refused(tmp_path):
    for rank in range(2):
        torch.save({"w": torch.ones(2)}, tmp_path / f"model_world_size_2_rank_{rank}.pt")
    assert "no DTensor" in failure("inspect", tmp_path)


@pytest.mark.parametrize("case", ["without_collectives", "compressed"])
def test_the_other_distributed_checkpoints_come_back_whole(written, case):
    folder = written / f"case_{case}/actor"
    assert_same(converted(folder), expected(written, case))
    run("verify", folder)
    assert {result["verdict"] for result in run_json("scan", folder)["results"]} == {"data only"}


def test_without_collectives_the_last_rank_is_missed_too(copy):
    folder = copy("without_collectives/actor")
    assert "one rank's part" in failure("inspect", folder / "__2.metadata")
    for rank in (9, 10, 11):
        for path in folder.glob(f"__{rank}[._]*"):
            path.unlink()
    assert "rank 9, or of later ones" in failure("inspect", folder)


def test_other_files_with_rank_in_their_names_hide_no_model(tmp_path):
    for rank in (8, 16):
        (tmp_path / f"notes_rank{rank}.bin").write_bytes(bytes(range(1, 99)))
    torch.save({"w": torch.ones(2)}, tmp_path / "weights.pt")
    assert run_json("inspect", tmp_path)["format"] == "pytorch"


@pytest.mark.parametrize("name", ["deepspeed", "fsdp", "orbax"])
def test_a_team_and_load_into_take_them(tmp_path, name):
    with tarfile.open(ROOT / f"tests/fixtures/{name}.tar") as archive:
        archive.extractall(tmp_path, filter="data")
    run("convert", tmp_path / name, tmp_path / "alone", "--max-shard-size", 16)
    together(tmp_path / name, tmp_path / "team", max_shard_size=16)
    run("diff", tmp_path / "team", tmp_path / "alone")
    with anyweights.open(tmp_path / "alone") as alone:
        key = max(alone, key=lambda each: alone[each].numel())
        wanted = alone[key]
    module = torch.nn.Module()
    module.register_buffer("filled", torch.zeros_like(wanted))
    load_into(module, tmp_path / name, select=key, rename={key: "filled"})
    assert torch.equal(module.filled, wanted) and wanted.any()
