import pickle
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

import gpusep
from tests.material import agreement_db

SETTINGS = {"scene": "sms_wsj", "scene.duration": 0.3, "scene.rt60": [0.2, 0.25]}


def numbers(batches, count=None):
    return [fact["mixture"] for batch in islice(batches, count) for fact in batch.facts[::2]]


def test_its_mixtures_are_a_studys():
    settings = SETTINGS | {"reference": "direct", "seed": 4, "mixtures": 3}
    (batch,) = gpusep.mixtures(settings)
    assert [x.shape for x in batch[:3]] == [(3, 6, 2400), (3, 2, 2400), (3, 2, 6, 2400)]
    table = gpusep.study(None, settings, method="unprocessed", metrics=["si_sdr"])
    scores = gpusep.score(batch.reference, batch.mixture[:, [0, 0]], 8000, ["si_sdr"])
    np.testing.assert_allclose(scores["si_sdr"].ravel(), table["si_sdr"], atol=1e-3)
    facts = pd.DataFrame(batch.facts).drop(columns="samples")
    pd.testing.assert_frame_equal(facts, table[facts.columns], check_dtype=False)
    assert 19.9 < agreement_db(batch.images.sum(1), batch.mixture) < 30.1


def test_it_has_no_end_and_can_train_a_network():
    dataset = gpusep.mixtures(SETTINGS, batch_size=2, start=10**12)
    assert numbers(dataset, 2) == numbers(dataset, 2) == [10**12 + k for k in range(4)]
    net = torch.nn.Conv1d(6, 2, 1)
    for batch in islice(dataset, 2):
        (net(batch.mixture) - batch.reference).square().mean().backward()
    assert net.weight.grad.all()


@pytest.mark.filterwarnings("ignore:This (DataLoader|process)")
@pytest.mark.parametrize(("workers", "start"), [(1, "fork"), (3, "fork"), (2, "spawn")])
def test_workers_change_nothing(workers, start):
    (whole,) = gpusep.mixtures(SETTINGS, mixtures=9, batch_size=9)
    dataset = gpusep.mixtures(SETTINGS, mixtures=9, batch_size=2)
    batches = list(DataLoader(dataset, batch_size=None, num_workers=workers, multiprocessing_context=start))
    assert numbers(batches) == list(range(9))
    assert agreement_db(whole.mixture, torch.cat([batch.mixture for batch in batches])) > 85


@pytest.mark.filterwarnings("ignore:This (DataLoader|process)")
def test_ranks_share_no_mixture(monkeypatch):
    dataset, seen = gpusep.mixtures(SETTINGS, batch_size=2), []
    monkeypatch.setenv("WORLD_SIZE", "3")
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        seen += numbers(DataLoader(dataset, batch_size=None, num_workers=2), 3)
    assert sorted(seen) == list(range(18))


def _as_a_rank(rank, folder):
    dataset = gpusep.mixtures(SETTINGS, batch_size=2)
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", world_size=2, rank=rank)
    (folder / str(rank)).write_bytes(pickle.dumps((numbers(dataset, 2), dataset)))
    torch.distributed.destroy_process_group()


def test_the_rank_of_a_process_group_reaches_a_worker_outside_it(tmp_path):
    torch.multiprocessing.spawn(_as_a_rank, (tmp_path,), 2)
    for rank, expected in enumerate([[0, 1, 4, 5], [2, 3, 6, 7]]):
        own, sent = pickle.loads((tmp_path / str(rank)).read_bytes())
        assert own == numbers(sent, 2) == expected


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"method": "auxiva"}, "no method"),
        ({"out": "x"}, "no out"),
        ({"scene.distance": [1, 9]}, "do not fit"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, words):
    with pytest.raises(gpusep.InputError, match=words):
        gpusep.mixtures(SETTINGS | settings)
