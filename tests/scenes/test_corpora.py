"""Each file's talker, in corpora as they are distributed and in folders as people keep them."""

import shutil
import tarfile
from pathlib import Path

import pytest

from gpusep.scenes.speech.corpora import CmuArctic, Demo, LibriSpeech, Speech


def talkers(folder, files=(), **options):
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()
    return {name: len(files) for name, files in Speech(path=str(folder), **options).talkers().items()}


def each(pattern, people):
    return [pattern.format(who=who, n=n) for who in people for n in (1, 2, 3)], dict.fromkeys(people, 3)


TIMIT = ["TRAIN/DR1/FCJF0", "TRAIN/DR1/MDAC0", "TRAIN/DR2/FAEM0", "TEST/DR1/FAKS0"]
LAYOUTS = {
    "LibriSpeech": each("LibriSpeech/set{n}/{who}/12{n}/{who}-12{n}-000{n}.flac", ["19", "2024"]),
    "LibriTTS": each("LibriTTS/dev-{n}/{who}/5/{who}_5_00000{n}_000000.wav", ["84", "174"]),
    "LibriTTS, flat": each("{who}_5_00000{n}_000000.wav", ["84", "174"]),
    "TIMIT": ([f"{who}/{s}.WAV" for who in TIMIT for s in ("SA1", "SI648")], {who[-5:]: 2 for who in TIMIT}),
    "TIMIT, converted": each("timit/train/dr{n}/{who}/sx{n}7.WAV.wav", ["fcjf0", "mdac0"]),
    "WSJ": each("11-{n}.1/wsj0/si_tr_s/{who}/{who}c020{n}.wv1", ["011", "40o", "4k6"]),
    "WSJ, flat": each("{who}o030{n}.wav", ["011", "40o", "4k6"]),
    "VCTK": each("wav48_silence_trimmed/{who}/{who}_00{n}_mic1.flac", ["p225", "s5"]),
    "VCTK, flat": each("{who}_00{n}_mic2.flac", ["p225", "p226"]),
    "CMU Arctic": each("cmu_us_{who}_arctic/wav/arctic_a000{n}.wav", ["aew", "slt"]),
    "LJ Speech": each("wavs/{who}00{n}-0001.wav", ["LJ"]),
    "flat": each("{who}_00{n}.wav", ["p1688", "p533", "ann_lee", "1998"]),
    "flat, with words": each("{who}-utt{n}.wav", ["spk1", "spk2", "Zoë"]),
    "flat, with dates": each("{who}_2024-05-0{n}.wav", ["ann", "bo"]),
    "flat, numbered twice": each("{who}_00{n}.wav", ["speaker_1", "speaker_2"]),
    "flat, initials": each("{who}_00{n}.wav", ["A", "M", "S"]),
    "a file each, lettered": (["talker_a.wav", "talker_b.wav"], {"talker_a": 1, "talker_b": 1}),
    "files and folders": (["ann/1.wav", "ann/2.wav", "bo.wav"], {"ann": 2, "bo": 1}),
    "dates": each("{who}/2024-05-0{n}.wav", ["ann", "bo"]),
    "dates, day first": each("{who}/0{n}-05-2024.wav", ["ann", "bo"]),
    "splits": each("train{n}/{who}/1.wav", ["ann", "bo"]),
    "sessions": each("session{n}/{who}.wav", ["ann", "bo"]),
    "sexes": (["male/bo/1.wav", "male/cy/1.wav", "female/ann/1.wav"], {"ann": 1, "bo": 1, "cy": 1}),
    "a file each": (
        ["speaker_1.wav", "speaker_2.wav", "ann.wav"],
        {"speaker_1": 1, "speaker_2": 1, "ann": 1},
    ),
    "a file each, numbered": (["p225.wav", "p226.wav", "19.wav"], {"p225": 1, "p226": 1, "19": 1}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_talkers_are_people(tmp_path, layout):
    files, expected = LAYOUTS[layout]
    assert talkers(tmp_path, files) == expected
    assert not talkers(tmp_path, split="dev").keys() & talkers(tmp_path, split="test").keys()


def test_a_part_of_timit_has_its_people_too(tmp_path):
    talkers(tmp_path, LAYOUTS["TIMIT"][0])
    assert list(talkers(tmp_path / "TRAIN")) == ["FAEM0", "FCJF0", "MDAC0"]


@pytest.mark.parametrize(
    "files",
    [
        "0001 0002 0003",
        "utt1 utt2 utt3",
        "rec_001 rec_002",
        "2024-05-01 2024-05-02",
        "20240501_1200 20240502_0900",
        "ann1 ann2 bo1 bo2",
        "0_ann_1 0_bo_1 1_ann_1",
        "arctic_a0001 arctic_a0002",
        "ann_reads ann_talks bo_reads",
        "train/a train/b test/c",
        "male/01 male/02 female/01 female/02",
        "male/01/a female/01/a",
        "Val/hello Dev/hello ann/hello",
        "speech/ann/1 speech/bo/1 intro",
        "ann_read_01 ann_free_01 bo_read_01",
        "1_ann 2_bo 3_ann",
        "03a01Fa 03a02Fa 08a01Na",
        "240501_001 240501_002 240502_001",
        "control_1_1 control_2_1 patient_1_1",
        "common_voice_en_1 common_voice_de_2 common_voice_en_3 common_voice_de_4",
    ],
)
def test_a_doubtful_layout_asks_for_a_manifest(tmp_path, files):
    with pytest.raises(ValueError, match=r"cannot tell who speaks.*speech\.manifest"):
        talkers(tmp_path, [f"{name}.wav" for name in files.split()])


@pytest.mark.parametrize("given", ["cv", "cv/en", "cv/en/clips"])
def test_common_voice_goes_by_its_table(tmp_path, given):
    (tmp_path / "cv/en/clips").mkdir(parents=True)
    rows = ["client_id\tpath\tsentence\tup_votes"]
    for n, sentence in enumerate(['"An open quote, and', "a; b", 'the end"', "", '"Again']):
        (tmp_path / f"cv/en/clips/common_voice_en_{n}.mp3").touch()
        rows.append(f"{'ab'[n % 2] * 128}\tcommon_voice_en_{n}.mp3\t{sentence}\t2")
    (tmp_path / "cv/en/test.tsv").write_text("\n".join(rows[:3]))
    with pytest.raises(ValueError, match=r"test\.tsv as speech\.manifest"):
        talkers(tmp_path / given)
    (tmp_path / "cv/en/validated.tsv").write_text("\n".join(rows))
    assert talkers(tmp_path / given) == {"a" * 128: 3, "b" * 128: 2}
    assert list(talkers(tmp_path / given, manifest=str(tmp_path / "cv/en/test.tsv")).values()) == [1, 1]


def test_a_run_shows_its_first_talkers(sweep):
    Path("speech").mkdir()
    for n, file in enumerate(sorted(Demo().folder().glob("*.ogg"))):
        shutil.copy(file, f"speech/p{1688 + n // 2}_00{n % 2}.ogg")
    assert "6 talkers" in (printed := sweep("speech.path=speech").ok())
    assert "p1688 (2 files), p1689 (2 files)" in printed


@pytest.mark.parametrize(
    ("corpus", "module", "inside", "archive"),
    [
        (LibriSpeech(), "librispeech", "LibriSpeech/dev-clean/8/1/8-1-000{}.flac", "dev-clean.tar.gz"),
        (
            CmuArctic(voices=["aew"]),
            "cmuarctic",
            "cmu_us_aew_arctic/wav/{}.wav",
            "ARCTIC/cmu_us_aew_arctic.tar.bz2",
        ),
    ],
)
@pytest.mark.parametrize("by_an_earlier_release", [False, True])
def test_an_interrupted_download_is_finished(
    tmp_path, monkeypatch, corpus, module, inside, archive, by_an_earlier_release
):
    import torchaudio.datasets

    (tmp_path / "file").write_text("whole")
    with tarfile.open(tmp_path / "served", "w") as tar:
        for name in ("cmu_us_aew_arctic/etc/txt.done.data", *map(inside.format, range(3))):
            tar.add(tmp_path / "file", name)
    downloads, extract = [], tarfile.TarFile.extract

    def download(url, target, hash_prefix):
        downloads.append(shutil.copy(tmp_path / "served", target))

    def interrupted(tar, member, folder):
        extract(tar, member, folder)
        if member.name == inside.format(1):
            Path(folder, member.name).write_text("who")
            raise KeyboardInterrupt

    monkeypatch.setenv("GPUSEP_CACHE", str(cache := tmp_path / "cache"))
    monkeypatch.setattr(f"torchaudio.datasets.{module}.download_url_to_file", download)
    cache.mkdir()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tarfile.TarFile, "extract", interrupted)
        if by_an_earlier_release:
            part = "aew" if module == "cmuarctic" else "dev-clean"
            getattr(torchaudio.datasets, corpus.dataset)(cache, part, download=True)
        corpus.talkers()
    for _ in range(2):
        assert [file.read_text() for file in corpus.talker_of()] == ["whole"] * 3
    assert len(downloads) == 1 and not (cache / archive).exists()
