import errno
import json
import shutil
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gpusep
from gpusep.experiment import background
from gpusep.methods.ica_and_masks.joint_diag import JointDiag
from gpusep.methods.iva.auxiva import AuxIva
from gpusep.metrics import bss_eval
from gpusep.runtime import memory
from gpusep.scenes.kinds import Room
from gpusep.store import shard as store

KEYS = ["cell", "mixture", "stage", "source"]


def results(folder="out"):
    return gpusep.load_results(folder).sort_values(KEYS, ignore_index=True)


def assert_same_scores(a, b):
    pd.testing.assert_frame_equal(*(t[[*KEYS, "talker", "sdr", "sir"]] for t in (a, b)), atol=0.01, rtol=0)


def test_the_table_has_a_row_for_each_cell_mixture_stage_and_source(sweep):
    out = sweep(
        "method=multistage,auxiva scene.noise_db=null,-20 method.gamma_peak=0.5 method.iterations=5"
    ).ok()
    table, csv = pd.read_parquet("out/results.parquet"), pd.read_csv("out/results.csv")
    assert "synthetic" in out and table["synthetic"].all()
    assert len(table) == len(csv) == 2 * (3 + 1) * 3 * 2 and not table.duplicated(KEYS).any()
    np.testing.assert_allclose(csv["sdr"], table["sdr"])
    assert table.loc[table["final"], "stage"].unique().tolist() == ["smooth", "output"]
    assert (table["noise_db"].dtype, table["nfft"].dtype) == ("Float64", "Int64")
    assert table["gamma_peak"].isna().eq(table["method"] == "auxiva").all()
    assert table.groupby(["mixture", "source"])["talker"].nunique().eq(1).all()
    assert table.groupby("method")["mic"].nunique().to_dict() == {"auxiva": 1, "multistage": 2}
    assert (table[["seconds", "peak_memory_mb"]] > 0).all(axis=None)
    shard = store.read_shard(next(Path("out/cells").glob("*/*.parquet")))
    assert {"versions", "threads", "device", "batch_size"} <= set(shard.environment)


def test_batches_shards_and_resuming_do_not_change_the_table(sweep):
    sweep("mixtures=7 scene.noise_db=-20 out=whole").ok()
    sweep("mixtures=2 scene.noise_db=-20 batch_size=1").ok()
    assert "5 computed" in sweep("mixtures=7 scene.noise_db=-20 batch_size=2 shard_size=3").ok()
    assert "0 computed" in sweep("mixtures=4 scene.noise_db=-20 metrics=[sdr]").ok()
    assert_same_scores(results("whole"), results())


def test_what_a_sweep_leaves_unchanged_is_computed_once_and_still_charged(sweep, monkeypatch):
    batches, separate_at_mics = [], JointDiag.separate_at_mics
    monkeypatch.setattr(
        JointDiag,
        "separate_at_mics",
        lambda self, m, mics: batches.append(len(m.level)) or separate_at_mics(self, m, mics),
    )
    options = "method=multistage method.iterations=20 metrics=[sdr,sir,snr_out,pel]"
    sweep(f"{options} method.gamma_peak=0.2,0.9 method.window_length=256,512").ok()
    assert batches == [1, 3]  # the warm-up, and the batch
    swept = results()
    seconds = swept.groupby(["stage", "cell"])["seconds"].first()
    assert seconds["ica"].min() > 0.5 * seconds["ica"].max()

    sweep(f"{options} method.gamma_peak=0.9 method.window_length=512 out=alone").ok()
    alone = results("alone")
    scores = ["sdr", "snr_out", "pel"]
    np.testing.assert_array_equal(swept.loc[swept["cell"] == alone["cell"][0], scores], alone[scores])
    assert swept[swept["stage"] == "ica"].groupby("cell")["snr_out"].mean().nunique() == 2


def test_verify_fails_a_run_that_mir_eval_disagrees_with(sweep, monkeypatch):
    sweep("method=multistage,unprocessed method.iterations=5 verify=2 out=good").ok()
    monkeypatch.setattr(bss_eval, "LOADING", 1e-4)
    sweep("verify=1").failed("mir_eval")
    assert results().groupby("mixture")["status"].first().tolist() == ["failed", "ok", "ok"]


def test_a_costly_metric_on_the_first_mixtures_keeps_the_rest(sweep):
    for expected in ("2 computed", "0 computed"):
        assert expected in sweep("mixtures=2 metrics=[sdr,stoi]").ok()
        assert expected in sweep("mixtures=4 metrics=[sdr]").ok()
    assert results()["stoi"].notna().tolist() == [True] * 4 + [False] * 4


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-20], lambda b: b[:30] + bytes(40) + b[70:]])
@pytest.mark.parametrize("pattern", ["*3-*.parquet", "cell.json"])
def test_damage_is_reported_and_mended(sweep, pattern, damage):
    sweep("shard_size=2").ok()
    whole, (file,) = results(), Path("out/cells").glob(f"*/{pattern}")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.warns(UserWarning, match="damaged"):
        assert len(results()) == len(whole) - 2 * (pattern != "cell.json")  # a shard needs no record
    assert f"{int(pattern != 'cell.json')} computed" in sweep("shard_size=2").ok()
    with warnings.catch_warnings(action="error"):
        assert_same_scores(whole, results())


def test_a_mixture_stored_twice_counts_once(sweep):
    sweep("mixtures=5 shard_size=2").ok()
    sweep("mixtures=5 shard_size=3 out=other").ok()
    shutil.copytree("other/cells", "out/cells", dirs_exist_ok=True)
    assert_same_scores(results("other"), results())


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space left"), 1)]
)
def test_ctrl_c_or_a_full_disk_keeps_finished_work(sweep, monkeypatch, error, status):
    write_table, calls = store.pq.write_table, iter(range(100))

    def fail_on_the_second_shard(table, path, **options):
        write_table(table, path, **options)
        if options.get("write_page_checksum") and next(calls) == 1:
            raise error

    monkeypatch.setattr(store.pq, "write_table", fail_on_the_second_shard)
    ended = sweep("mixtures=6 shard_size=2")
    ended.refused("No space" if status == 1 else "interrupted")
    assert ended.status == status and not list(Path("out").rglob("*.partial"))
    assert "4 computed" in sweep("mixtures=6 shard_size=2").ok()


def test_running_out_of_memory_halves_the_batch_and_loses_no_row(sweep, monkeypatch):
    sweep("mixtures=9 out=roomy").ok()
    stages, sizes = AuxIva.stages, []

    def cramped(self, mixture):
        if len(mixture.level) > 2:
            raise torch.OutOfMemoryError
        sizes.append(len(mixture.level))
        return stages(self, mixture)

    monkeypatch.setattr(AuxIva, "stages", cramped)
    sweep("mixtures=9 batch_size=8").ok()
    assert sizes == [1, 2, 2, 2, 2, 1]
    assert_same_scores(results("roomy"), results())


@pytest.mark.parametrize("busy", [("cpu",), ()])
def test_a_shard_that_cannot_be_loaded_does_not_stop_the_next(sweep, monkeypatch, busy):
    load = Room.load

    def unreadable(self, inputs, indices):
        if 3 in indices:
            raise gpusep.InputError("a file is unreadable")
        return load(self, inputs, indices)

    monkeypatch.setattr(Room, "load", unreadable)
    monkeypatch.setattr(background, "BUSY_DEVICES", busy)
    sweep("mixtures=7 shard_size=3 batch_size=2").refused("3 mixture(s) were not run", "unreadable")
    with pytest.warns(UserWarning, match="4 of 7"):
        assert results()["mixture"].unique().tolist() == [0, 1, 2, 6]


def test_a_heap_that_keeps_growing_is_trimmed(monkeypatch):
    resident, trimmed = iter([1000, 1050, 1200, 1010, 1090, 1300]), []
    monkeypatch.setattr(memory, "_status_megabytes", lambda field: next(resident))
    watch = memory.HeapWatch()
    for step in range(6):
        monkeypatch.setattr(memory, "release_freed_memory", partial(trimmed.append, step))
        watch.release_if_grown()
    assert trimmed == [2, 5]


def test_working_beside_the_device_gives_the_same_table(sweep, monkeypatch):
    line = "mixtures=5 batch_size=2 method=auxiva,unprocessed metrics=[sdr,sir,pesq] examples=1"
    sweep(f"{line} out=in_turn").ok()
    monkeypatch.setattr(background, "BUSY_DEVICES", ())
    sweep(line).ok()
    assert_same_scores(results("in_turn"), results())
    assert results()["pesq"].equals(results("in_turn")["pesq"])


def test_nothing_of_the_users_is_overwritten(sweep):
    Path("out").mkdir()
    Path("out/results.csv").write_text("mine")
    sweep().refused("results.csv", "overwritten")
    assert Path("out/results.csv").read_text() == "mine"


def test_a_newer_format_is_refused(sweep):
    sweep().ok()
    (record,) = Path("out/cells").glob("*/cell.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(ValueError, match="newer gpusep"):
        results()
