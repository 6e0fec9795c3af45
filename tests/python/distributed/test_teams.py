"""What a team leaves and keeps when it is stopped."""

import os

import anyweights
import pytest
import torch
import torch.distributed.checkpoint as dcp
from converting_cases import contents
from support import assert_same, flip_a_bit_of, saved
from teams import SHARDED, Stopped, together

from bench.nginx import serving


def stop_after_four_shards(source, target, **options):
    assert all(isinstance(end, Stopped) for end in together(source, target, 2, 3, **options))


def assert_finishes_as_one_process(source, target, size=2, **options):
    """Returns how many shards were kept."""
    reports = together(source, target, size, **options)
    assert isinstance(reports[0], anyweights.ConvertReport), reports[0]
    assert reports == reports[:1] * size
    alone = anyweights.convert(source, f"{target}-alone", **(SHARDED | options))
    assert contents(target) == contents(target.with_name(f"{target.name}-alone"))
    assert reports[0].overflows == alone.overflows
    return sum(int(note.split()[1]) for note in reports[0].notes if "unfinished run" in note)


def weights():
    return {f"w{i}": torch.randn(16, 16) for i in range(8)}


@pytest.fixture
def source(tmp_path):
    return saved(tmp_path, weights())


@pytest.mark.parametrize("meetings", range(7))
def test_a_stop_at_any_step_leaves_no_index_and_loses_no_shard(source, tmp_path, meetings):
    out = tmp_path / "out"
    together(source, out, 2, meetings)
    assert not list(out.glob("*.json"))
    written = len(list(out.glob("*.safetensors")))
    assert written == min(8, 2 * max(0, meetings - 1))
    assert assert_finishes_as_one_process(source, out, size=3) == written


def test_a_shard_that_was_cut_short_or_written_to_is_redone(source, tmp_path):
    stop_after_four_shards(source, tmp_path / "out")
    cut, changed, *_ = (tmp_path / "out").glob("*.safetensors")
    os.truncate(cut, 100)
    changed.write_bytes(bytes(changed.stat().st_size))
    os.utime(changed, (0, changed.stat().st_mtime + 1))  # The clock may not have ticked yet.
    assert assert_finishes_as_one_process(source, tmp_path / "out") == 2


def test_no_shard_of_another_input_is_kept(source, tmp_path):
    stop_after_four_shards(source, tmp_path / "out")
    before = source.stat()
    while source.stat().st_ctime_ns == before.st_ctime_ns:
        torch.save(weights(), source)
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert assert_finishes_as_one_process(source, tmp_path / "out") == 0


def test_a_remote_input_is_known_by_its_etag(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    root, work = tmp_path / "www", tmp_path / "nginx"
    for folder in (root, work):
        folder.mkdir()
    dcp.save(weights(), checkpoint_id=root / "dcp", no_dist=True)
    with serving(root, work, "") as nginx:
        source = f"{nginx.url}/dcp/"
        stop_after_four_shards(source, tmp_path / "same")
        assert assert_finishes_as_one_process(source, tmp_path / "same") == 4
        assert_same(anyweights.load(tmp_path / "same"), anyweights.load(root / "dcp"))
        stop_after_four_shards(source, tmp_path / "changed")
        os.utime(root / "dcp/__0_0.distcp", (0, 0))
        assert assert_finishes_as_one_process(source, tmp_path / "changed") == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"dtype": "f16", "max_shard_size": 512}, {"dtype": "bf16", "max_shard_size": 512}),
        ({}, {"max_shard_size": 2048}),
        # The headers of these two are the same.
        ({"root": "ema"}, {"root": "model"}),
    ],
)
def test_no_shard_of_other_options_is_kept(tmp_path, first, second):
    source = saved(tmp_path, {"model": weights(), "ema": weights()})
    stop_after_four_shards(source, tmp_path / "out", **first)
    assert assert_finishes_as_one_process(source, tmp_path / "out", **second) == 0


def test_an_old_model_stays_whole_until_the_new_one_is(source, tmp_path):
    out, old = tmp_path / "out", weights()
    anyweights.convert(saved(tmp_path, old, "old.pt"), out, **SHARDED)
    assert all(isinstance(end, FileExistsError) for end in together(source, out))
    stop_after_four_shards(source, out, force=True)
    assert_same(anyweights.load(out), old)
    assert assert_finishes_as_one_process(source, out, force=True) == 4
    assert_finishes_as_one_process(source, out, force=True, max_shard_size=4096)


def test_overflows_are_reported_from_every_rank_and_from_kept_shards(tmp_path):
    source = saved(tmp_path, {name: tensor * 1e5 for name, tensor in weights().items()})
    options = {"dtype": "f16", "max_shard_size": 512}
    stop_after_four_shards(source, tmp_path / "out", **options)
    with pytest.warns(anyweights.LossWarning, match="overflowed"):
        assert assert_finishes_as_one_process(source, tmp_path / "out", **options) == 4


def test_damage_that_one_member_meets_stops_all(tmp_path):
    state = weights()
    source = saved(tmp_path, state)
    flip_a_bit_of(source, state["w5"])
    ends = together(source, tmp_path / "out", 4)
    assert all(isinstance(end, anyweights.CorruptError) and "'w5'" in str(end) for end in ends), (
        ends
    )
    assert sum(str(end).startswith("on rank ") for end in ends) == 3
    assert not list((tmp_path / "out").glob("*.json"))


def test_all_widen_a_tensor_that_is_too_large_for_its_block_type(tmp_path):
    state = {f"w{i}.weight": torch.randn(4, 32) * (1e9 if i == 2 else 1) for i in range(6)}
    source = saved(tmp_path, state)
    options = {"format": "gguf", "quantize": "Q8_0", "pure": True, "max_shard_size": 150}
    assert_finishes_as_one_process(source, tmp_path / "out", **options)
    assert anyweights.open(tmp_path / "out").info("w2.weight").dtype == "F32"


def test_a_dry_run_writes_nothing(source, tmp_path):
    assert len(together(source, tmp_path / "out", dry_run=True)[1].files) == 9
    assert not (tmp_path / "out").exists()
