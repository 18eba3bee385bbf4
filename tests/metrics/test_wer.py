import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

import gpusep
from gpusep.io import audio
from gpusep.metrics import recogniser
from gpusep.metrics.wer import error_rate
from gpusep.scenes.speech.corpora import Demo
from gpusep.scenes.speech.manifests import texts_in
from gpusep.scenes.speech.transcripts import transcript_near
from tests.oracles.judges import plain_recogniser, plain_wer

TINY = "openai/whisper-tiny"
TEXTS = ["a b", "c a b c a b", "b", "a c c a"]
SMALL = "scene=anechoic speech.excerpts=utterances speech.path=said mixtures=3 examples=0 out=out"


def save_untrained_recogniser(folder, seed=0):
    """It hears strings of a, b and c, which depend on the signal."""
    import transformers

    folder.mkdir(exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({"<pad>": 0, "|": 1, "a": 2, "b": 3, "c": 4}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    convolutions = {"conv_dim": (8, 8), "conv_stride": (20, 20), "conv_kernel": (20, 20)}
    torch.manual_seed(seed)
    config = transformers.Wav2Vec2Config(vocab_size=5, **small, **convolutions)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)


@pytest.fixture
def run(cli, capsys):
    """A sweep on four talkers with text, judged by a recogniser that costs nothing."""
    Path("said").mkdir()
    for number, (file, text) in enumerate(zip(audio.find(Demo().folder()), TEXTS, strict=False)):
        signal, rate = audio.read(file)
        audio.write(Path(f"said/speaker{number}.wav"), signal[:, : rate + 1000 * number], rate)
        Path(f"said/speaker{number}.txt").write_text(text)
    save_untrained_recogniser(Path("ears"))
    capsys.readouterr()
    return lambda line: cli(f"run -m {SMALL} metric.recogniser=ears {line}")


@pytest.fixture(scope="module")
def utterances(real_data):
    """Two short ones, with noise so that there are errors to count."""
    files = sorted(audio.find(real_data / "transcribed"), key=lambda file: file.stat().st_size)[4:6]
    signals = [soundfile.read(file, dtype="float32")[0] for file in files]
    s = np.stack([audio.fitted(signal, max(map(len, signals))) for signal in signals])
    return s, s + 0.35 * s[::-1], [transcript_near(file).text for file in files]


@pytest.mark.parametrize("model", [TINY, "facebook/wav2vec2-base-960h"])
def test_wer_equals_a_plain_script(utterances, model):
    s, y, texts = utterances
    heard = list(map(plain_recogniser(model), y))
    scores = gpusep.score(s, y[::-1], 16_000, ["wer"], transcripts=texts, recogniser=model, details=True)
    assert scores["wer_hypothesis"].tolist() == heard
    assert scores["wer"].tolist() == pytest.approx(
        [plain_wer([t], [h]) for t, h in zip(texts, heard, strict=True)]
    )
    assert np.average(scores["wer"], weights=scores["wer_words"]) == pytest.approx(plain_wer(texts, heard))
    assert 0 < plain_wer(texts, heard) < 100 and scores["wer_model"][0].startswith(f"{model}@")


def test_whisper_hears_past_its_thirty_seconds_and_at_another_rate(utterances):
    s, _, texts = utterances
    long = audio.resample(np.concatenate([s[0], np.zeros(30 * 16_000, np.float32), s[1]]), 16_000, 22_050)[
        None
    ]
    scores = gpusep.score(long, long, 22_050, "wer", transcripts=[" ".join(texts)], recogniser=TINY)
    assert scores["wer"] < 30
    with pytest.raises(gpusep.InputError, match="such as en or de, got 'english'"):
        gpusep.score(s, s, 16_000, "wer", transcripts=texts, recogniser=TINY, language="english")


@pytest.mark.parametrize(
    ("said", "heard", "language", "percent"),
    [
        ("MISTER SMITH DIDN'T PAY TWENTY FIVE DOLLARS", "Mr. Smith did not pay $25.", "en", 0),
        ("the cat sat down", "the bat sat down here", "en", 50),
        ("the cat", "", "en", 100),
        ("don’t stop, it’s John’s", "don't stop, it's John's", "en", 0),
        ("नमस्ते राम की दुनिया", "नमस्ते राम का दुनिया।", "hi", 25),
        ("cat", "it is no dog", "en", 400),
        ("Schön, dass du da bist!", "schon dass du da bist", "de", 20),
    ],
)
def test_errors_are_counted_after_one_normalisation(said, heard, language, percent):
    assert error_rate(said, heard, language) == pytest.approx(percent)


def test_a_recogniser_is_not_built_on_the_callers_default_device(tmp_path):
    save_untrained_recogniser(tmp_path)
    y = np.random.default_rng(0).standard_normal((1, 16_000))
    with torch.device("meta"):
        scores = gpusep.score(y, y, 16_000, "wer", transcripts=["a b"], recogniser=str(tmp_path))
    assert np.isfinite(scores["wer"]).all()


def test_a_study_pools_over_words_counts_failures_as_deletions_and_reports_the_floor(run, cli):
    Path("bad.py").write_text(
        "def mute(x, sources):\n    return x * [[1], [0]]\ndef broken(x):\n    raise ValueError('no')"
    )
    run("method=auxiva,bad.py:mute,bad.py:broken metrics=[wer]").failed("3 mixture(s) failed")
    table = gpusep.load_results("out")
    lost = table[table["error"].notna()]
    assert len(lost) == 9 and lost["wer"].eq(100).all() and lost["wer_hypothesis"].eq("").all()
    assert table["wer_words"].tolist() == [len(text.split()) for text in table["transcript"]]
    assert table["wer_clean"].notna().all() and table["wer_model"].str.contains("ears@").all()
    for given in (table, pd.read_csv("out/results.csv")):
        means = gpusep.summarise(given, "wer").set_index("method")
        assert list(means)[:2] == ["stage", "metric"]  # no hypothesis was taken for an option
        for method, rows in table.groupby("method"):
            assert means["mean"][method] == pytest.approx(
                plain_wer(rows["transcript"], rows["wer_hypothesis"])
            )
    own = table[table["method"] == "auxiva"]
    floor = plain_wer(own["transcript"], own["wer_clean_hypothesis"])
    said = " ".join(cli("report out").ok().split())
    best = means["mean"].drop("broken").idxmin()  # which has the lowest rate, by giving nothing
    assert f"clean references, is {floor:.1f} %" in said and f"{best} has the best" in said


def test_wer_is_added_to_kept_audio_with_no_separating_and_one_load(run, monkeypatch):
    from gpusep.methods.pipeline import Pipeline

    run("method=auxiva,unprocessed metrics=[sdr] keep_audio=true").ok()
    run("method=auxiva,unprocessed metrics=[wer] out=fresh").ok()
    recogniser.recogniser_of.cache_clear()
    monkeypatch.setattr(Pipeline, "__call__", lambda *_: pytest.fail("it separated"))
    run("method=auxiva,unprocessed metrics=[sdr,wer] keep_audio=true").ok()
    assert recogniser.recogniser_of.cache_info().misses == 1
    added, fresh = (gpusep.load_results(f).sort_values(["method", "mixture"]) for f in ("out", "fresh"))
    assert added["wer_hypothesis"].tolist() == fresh["wer_hypothesis"].tolist() and added["sdr"].notna().all()


def test_another_recogniser_is_another_column_and_a_changed_one_is_asked_again(run):
    run("method=unprocessed metrics=[wer]").ok()
    first = gpusep.load_results("out")
    assert " 0 computed" in run("method=unprocessed metrics=[wer]").ok()
    assert (
        " 0 computed"
        in run(f"method=unprocessed metrics=[wer] metric.recogniser={Path('ears').resolve()}").ok()
    )
    shutil.copytree("ears", "old")
    save_untrained_recogniser(Path("ears"), seed=1)
    run("method=unprocessed metrics=[wer] metric.recogniser=ears,old").ok()
    table = gpusep.load_results("out")
    assert table["wer[recogniser=old]_hypothesis"].tolist() == first["wer_hypothesis"].tolist()
    assert table["wer[recogniser=ears]_hypothesis"].tolist() != first["wer_hypothesis"].tolist()


@pytest.mark.usefixtures("unrendered")
def test_the_report_compares_on_the_mixtures_that_all_have_and_states_no_nan(run, cli):
    run("method=auxiva metrics=[wer] mixtures=1").ok()
    run("method=unprocessed metrics=[wer]").ok()
    run("method=ilrma metrics=[sdr] mixtures=1").ok()
    whole = gpusep.load_results("out").query("method == 'unprocessed'")
    said = " ".join(cli("report out --metric wer").ok().split())
    rates = (plain_wer(whole["transcript"], whole[f"{name}_hypothesis"]) for name in ("wer", "wer_clean"))
    runaways = (gpusep.load_results("out")["wer"] > 300).sum()
    assert (
        f"{runaways} output(s) have a WER [recogniser=ears] above 300 %"
        in Path("out/report.html").read_text()
    )
    assert "on the 1 mixture that both have" in said and "nan" not in said
    assert all(f"{words} {rate:.1f} %" in said for words, rate in zip(("],", "is"), rates, strict=True))


def test_an_experiment_sweeps_recognisers_and_a_users_metric_cannot_take_their_columns(run, cli):
    shutil.copytree("ears", "others")
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/two.yaml").write_text("metric.recogniser: ears, others")
    Path("mine.py").write_text("def wer_words(reference, estimate):\n    return 99")
    cli(f"run -m -cd conf experiment=two {SMALL} method=unprocessed metrics=[wer,mine.py:wer_words]").ok()
    assert {"wer[recogniser=ears]", "wer[recogniser=others]", "user_wer_words"} <= set(
        gpusep.load_results("out")
    )


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("file,talker,text\nspeaker0.wav,a,Well, I said no", None),
        ("file,text,talker\nspeaker0.wav,Well, I said no,a", "row 2 has more cells"),
        (
            'file\ttalker\ttext\nspeaker0.wav\ta\t"Come, he said\nspeaker1.wav\tb\tand sit."',
            "takes in the next row",
        ),
    ],
)
def test_text_in_a_manifest_is_never_cut_or_run_together(tmp_path, rows, words):
    (tmp_path / "m.csv").write_text(rows)
    files = [tmp_path / "speaker0.wav", tmp_path / "speaker1.wav"]
    with pytest.raises(gpusep.InputError, match=words) if words else nullcontext():
        assert texts_in(tmp_path / "m.csv", tmp_path, files) == {files[0]: "Well, I said no"}


def test_text_in_an_unknown_encoding_is_not_taken_for_none(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\x81\x8d\x90 \xd8\x9d\x8f")
    with pytest.raises(gpusep.InputError, match="save it as UTF-8"):
        transcript_near(tmp_path / "a.wav")


def test_an_export_keeps_its_text_for_scene_files_and_for_the_command(run, cli):
    cli(f"export {SMALL} out=set").ok()
    cli("run scene=files scene.path=set method=unprocessed metrics=[wer] metric.recogniser=ears out=out").ok()
    table = gpusep.load_results("out")
    assert table["transcript"].tolist() == pd.read_csv("set/facts.csv")["transcript"].tolist()
    files = "set/s1/000000.wav set/s2/000000.wav"
    ended = cli(f"score --reference {files} --estimate {files} --metrics wer --set recogniser=ears --csv")
    assert "wer_hypothesis" in ended.ok() and "over all words" in ended.err
    texts = f"--transcripts {files.replace('wav', 'txt')}"
    assert (
        cli(
            f"score --reference {files} --estimate {files} --metrics wer --set recogniser=ears --csv {texts}"
        ).out
        == ended.out
    )
    cli(f"score --reference {files} --estimate {files} {texts}").refused("no effect")
    cli(f"score --reference {files} --estimate {files} --set align=true").refused("unknown option")
    Path("set/s2/000001.txt").unlink()
    cli("run scene=files scene.path=set metrics=[wer]").refused("1 of 6 files", "000001.wav", ".txt")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("speech.excerpts=fill", ["add speech.excerpts=utterances"]),
        ("speech.path=null", ["demo voices", "speech=librispeech"]),
        ("speech.path=mute", ["1 of 4 files have no text", "speaker2.wav", ".txt", "manifest"]),
        ("metric.recogniser=said", ["cannot load the recogniser", "said"]),
        ("metric.recogniser=./no/such/folder", ["no/such/folder", "no file or folder here"]),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_computing(run, line, words):
    shutil.copytree("said", "mute", ignore=shutil.ignore_patterns("speaker2.txt"))
    run(f"method=auxiva metrics=[wer] {line}").refused(*words)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("audio_file", "text_file", "content"),
    [
        ("wav48_silence_trimmed/p225/p225_001_mic1.flac", "txt/p225/p225_001.txt", "Say it, please.\n"),
        (
            "wav/arctic_a0002.wav",
            "etc/txt.done.data",
            '( arctic_a0001 "No." )\n( arctic_a0002 "Say it, please." )',
        ),
        ("wavs/LJ001-0002.wav", "metadata.csv", "LJ001-0002|Say it, pls.|Say it, please.\r\n"),
        (
            "011/011c0202.wv1",
            "011/011c0200.dot",
            "No (011c0201)\n[tongue_click] Say <it,> please. (011c0202)",
        ),
        ("FCJF0/SA1.WAV.wav", "FCJF0/SA1.TXT", "0 46797 Say it, please."),
    ],
)
def test_text_is_found_where_each_corpus_keeps_it(tmp_path, audio_file, text_file, content):
    (tmp_path / text_file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / text_file).write_text(content)
    assert transcript_near(tmp_path / audio_file).text == "Say it, please."
