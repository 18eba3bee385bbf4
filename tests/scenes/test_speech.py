import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from gpusep.io import audio
from gpusep.scenes.draws import Draws
from gpusep.scenes.speech.corpora import CmuArctic, Demo, LibriSpeech, Speech
from gpusep.scenes.speech.pool import Pool
from tests.material import agreement_db

VOICES = sorted(Demo().folder().glob("*.ogg"))


def put(path, voice=0, seconds=3, rate=16_000, change=lambda x: x, **format):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    signal = audio.resample(audio.read(VOICES[voice])[0], 16_000, rate)[0, : round(seconds * rate)]
    soundfile.write(path, change(signal), rate, **format)


def talkers(folder, **options):
    return {name: len(files) for name, files in Speech(path=str(folder), **options).talkers().items()}


def excerpt(folder, seconds=2, mixture=0):
    return Pool(Speech(path=str(folder))).excerpts(Draws(0, mixture), 1, round(seconds * 8000), 8000)[0]


def test_the_demo_voices_are_small_and_half_of_them_high():
    def pitch(file):
        frames = audio.read(file)[0][0, :160_000].reshape(-1, 800)
        loud = frames[frames.std(1) > np.median(frames.std(1))]
        return 16_000 / np.median([40 + np.correlate(f, f, "full")[839:1050].argmax() for f in loud])

    assert sum(file.stat().st_size for file in VOICES) < 2e6
    assert [pitch(file) > 155 for file in VOICES] == [True] * 6 + [False] * 6


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["19-198-0000.flac", "19-227-0001.flac", "26-495-0000.flac"], {"19": 2, "26": 1}),
        (["all/ann/a/1.wav", "all/ann/b/1.WAV", "all/Zoë, Jr [2]/x.ogg"], {"ann": 2, "Zoë, Jr [2]": 1}),
        (["ann.mp3", "bo b.FLAC"], {"ann": 1, "bo b": 1}),
    ],
)
def test_talkers_are_found_among_other_files(tmp_path, files, expected):
    folder = tmp_path / "my [data] (1), é"
    for file in files:
        put(folder / file, seconds=0.5)
    for clutter in ("._ann.wav", "notes.txt", ".trash/old.wav"):
        (folder / clutter).parent.mkdir(exist_ok=True)
        (folder / clutter).write_text("not audio")
    assert talkers(folder) == expected


@pytest.mark.parametrize(
    "manifest",
    [
        b"file,talker\na.wav,Ren\xc3\xa9\nb.wav,Ren\xc3\xa9\nsub/c.wav,y\n",
        b"\xef\xbb\xbfMy talkers;;\r\n;;\r\nTalker;Sex;FILE\r\nRen\xc3\xa9;F;A.wav\r\n"
        b";;\r\nren\xc3\xa9 ;F;./b.wav\r\ny;M;sub\\c.wav\r\n",
        "file\ttalker\na.wav\tRené\nb.wav\tRené\nc.wav\ty\n".encode("utf-16"),
        "Each file and its talker\nfile,talker\na.wav,René\0\nb.wav,\x1b[32mRené\x1b[0m\nc.wav,y\n".encode(),
        "Client ID,Path\nRené,a.wav\nRené,b.wav\ny,c.wav".encode(),
        'file, talker\r"a.wav", "René"\rb.wav, René\rc.wav, y'.encode("cp1252"),
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, manifest):
    for file in ("a.wav", "b.wav", "sub/c.wav"):
        put(tmp_path / file, seconds=0.1)
    (tmp_path / "list.csv").write_bytes(manifest)
    assert talkers(tmp_path, manifest=str(tmp_path / "list.csv")) == {"René": 2, "y": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,who\na.wav,x", "no header"),
        ("file,talker\n", "lists no files"),
        ("file,talker\ngone.wav,x", "row 2: 0 files"),
        ("file,talker\na.wav,", "row 2.*no talker"),
        ("file,talker\na.wav,x\na.wav,y", "row 3.*two talkers"),
    ],
)
def test_a_bad_manifest_names_its_row(tmp_path, text, cause):
    put(tmp_path / "a.wav", seconds=0.1)
    (tmp_path / "Talkers.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        talkers(tmp_path)


@pytest.mark.parametrize(
    ("name", "format", "db"),
    [
        *(("a.wav", {"subtype": subtype}, 40) for subtype in ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        ("a.WAV", {"format": "WAVEX"}, 40),
        ("a.flac", {"rate": 44_100}, 30),
        ("a.wav", {"change": lambda x: np.stack([x, -x], 1)}, 40),
        ("a.wav", {"change": lambda x: np.stack([0 * x, x], 1)}, 40),
        ("a.wav", {"change": lambda x: 0.01 * x + 0.2, "subtype": "FLOAT"}, 40),
    ],
)
def test_files_as_people_have_them_give_the_same_excerpt(tmp_path, name, format, db):
    put(tmp_path / "clean" / "a.wav", voice=2, seconds=2)
    put(tmp_path / "other" / name, voice=2, seconds=2, **format)
    assert agreement_db(*(excerpt(tmp_path / folder, 1).signal for folder in ("clean", "other"))) > db


def test_8_bit_files_give_the_excerpt_of_the_same_samples(tmp_path):
    put(tmp_path / "narrow" / "a.wav", subtype="PCM_U8")
    audio.write(tmp_path / "wide" / "a.wav", *audio.read(tmp_path / "narrow" / "a.wav"))
    assert np.array_equal(*(excerpt(tmp_path / folder).signal for folder in ("narrow", "wide")))


def test_mp3_files_are_read_without_noise_on_the_terminal(tmp_path, capfd):
    put(tmp_path / "a.mp3", seconds=14)
    assert excerpt(tmp_path).signal.std() == pytest.approx(0.05, rel=0.01)
    assert capfd.readouterr().err == ""


def test_excerpts_hold_speech_at_one_level(tmp_path):
    hiss = 1e-4 * np.random.default_rng(0).normal(size=16_000 * 70)
    put(tmp_path / "a.wav", seconds=4, change=lambda x: np.concatenate([hiss, x, hiss[:80_000], x]))
    for mixture in range(6):
        signal = excerpt(tmp_path, 3, mixture).signal
        assert signal.std() == pytest.approx(0.05, rel=0.01)
        assert signal.reshape(4, -1).std(1).min() > 0.005


def test_short_utterances_are_joined_and_only_those_are_decoded(tmp_path, monkeypatch):
    for number in range(10):
        put(tmp_path / "ann" / f"{number}.wav", voice=number, seconds=1)
    put(tmp_path / "manifest" / "unused.wav")
    (tmp_path / "talkers.csv").write_text("file,talker\n" + "".join(f"{n}.wav,ann\n" for n in range(10)))
    decoded, read = [], audio.read
    monkeypatch.setattr(audio, "read", lambda path, *part: decoded.append(path) or read(path, *part))
    joined = excerpt(tmp_path, 2.5)
    assert len(joined.signal) == 20_000 and 3 <= len(joined.files) <= 4
    assert decoded == joined.files


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:30], lambda b: b[: len(b) // 2], lambda b: b"text"]
)
def test_a_damaged_file_is_named(tmp_path, damage):
    put(tmp_path / "bad.flac")
    (tmp_path / "bad.flac").write_bytes(damage((tmp_path / "bad.flac").read_bytes()))
    with pytest.raises(ValueError, match=r"bad\.flac"):
        excerpt(tmp_path)


def test_a_silent_talker_is_named(tmp_path):
    put(tmp_path / "mute.wav", change=np.zeros_like)
    with pytest.raises(ValueError, match="mute has only silence"):
        excerpt(tmp_path)


def test_splits_divide_the_talkers():
    dev, test = (set(Demo(split=split).talkers()) for split in ("dev", "test"))
    assert len(dev) == len(test) == 6 and not dev & test


def test_corpora_are_read_from_a_local_copy_of_their_layout(tmp_path, monkeypatch):
    for talker in (84, 174):
        put(tmp_path / f"LibriSpeech/dev-clean/{talker}/1/{talker}-1-0000.flac")
    for voice in ("aew", "slt"):
        put(tmp_path / f"ARCTIC/cmu_us_{voice}_arctic/wav/arctic_a0001.wav")
        (tmp_path / f"ARCTIC/cmu_us_{voice}_arctic/etc").mkdir()
        (tmp_path / f"ARCTIC/cmu_us_{voice}_arctic/etc/txt.done.data").write_text('( arctic_a0001 "A." )\n')
    monkeypatch.setenv("GPUSEP_CACHE", str(tmp_path))
    assert list(LibriSpeech().talkers()) == ["174", "84"]
    assert list(CmuArctic(voices=["aew", "slt"]).talkers()) == ["aew", "slt"]
    shutil.rmtree(tmp_path / "LibriSpeech")
    with pytest.raises(ValueError, match="cannot get librispeech"):
        LibriSpeech(path=str(tmp_path)).talkers()
