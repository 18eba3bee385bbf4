"""Files as recorders, phones and pipes write them are read whole."""

import io
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate

from gpusep.io import audio
from gpusep.scenes.speech.corpora import Demo, Speech
from tests.material import agreement_db

RATE = 16_000
VOICES = 0.5 * np.stack(
    [soundfile.read(Demo().folder() / f"{n}.ogg")[0][: 6 * RATE] for n in ("low1", "high2")]
)


class Pipe:
    """Cannot seek, so that an encoder cannot go back to write the length."""

    def __init__(self):
        self.data = bytearray()

    def write(self, data):
        self.data += data


def encoded(container, codec, signal=VOICES, piped=False, **options):
    target = Pipe() if piped else io.BytesIO()
    with av.open(target, "w", container) as file:
        stream = file.add_stream(codec, RATE, options, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(signal, np.float32), "fltp", "stereo")
        frame.rate, frame.pts = RATE, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return bytes(target.data if piped else target.getvalue())


def by_libsndfile(signal, format, subtype=None, rate=RATE):
    soundfile.write(file := io.BytesIO(), signal.T, rate, subtype, format=format)
    return file.getvalue()


def with_size(size):
    wav = by_libsndfile(VOICES, "WAV")
    return (
        wav[:4]
        + (size and size + 36).to_bytes(4, "little")
        + wav[8:40]
        + size.to_bytes(4, "little")
        + wav[44:]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["WAV", "RF64", "W64", "FLAC", "OGG"])
def test_a_clean_file_is_read_with_no_warning(format, tmp_path):
    (file := tmp_path / "clean").write_bytes(by_libsndfile(VOICES, format))
    assert audio.read(file)[0].shape == VOICES.shape


def shortened_sphere(samples):
    """Shorten with no predictor, as WSJ's files are compressed."""

    def rice(value, bits):
        return "0" * (value >> bits) + "1" + (format(value % 2**bits, f"0{bits}b") if bits else "")

    def whole(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    signed_16_bit, diff0, end, energy = 5, 0, 4, 12
    bits = "".join(map(whole, (signed_16_bit, 1, 256, 0, 0, 0)))
    for block in samples.reshape(-1, 256).tolist():
        bits += rice(diff0, 2) + rice(energy, 3)
        bits += "".join(rice(2 * x if x >= 0 else -2 * x - 1, energy + 1) for x in block)
    bits += rice(end, 2)
    bits += "0" * (-len(bits) % 32)
    header = (
        f"NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i {len(samples)}\nsample_rate -i {RATE}\n"
        "sample_n_bytes -i 2\nsample_byte_format -s2 01\n"
        "sample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    return header.ljust(1024).encode() + b"ajkg\x02" + int(bits, 2).to_bytes(len(bits) // 8)


VBR = {"flags": "+qscale", "global_quality": "236"}
FILES = {
    "no Xing frame.mp3": (lambda: encoded("mp3", "libmp3lame", piped=True, **VBR), 15),
    "no length.flac": (lambda: encoded("flac", "flac", piped=True), 60),
    "flac.ogg": (lambda: encoded("ogg", "flac"), 60),
    "piped.wav": (lambda: encoded("wav", "pcm_s16le", piped=True), 60),
    "no size.wav": (lambda: with_size(0), 60),
    "stale size.wav": (lambda: with_size(4 * RATE), 60),
    "tag at the end.wav": (lambda: by_libsndfile(VOICES, "WAV") + b"ID3" + b"x" * 30_000, 60),
    "latin-1 tag.wav": (lambda: encoded("wav", "pcm_s16le").replace(b"Lavf", b"Caf\xe9"), 60),
    "phone.m4a": (lambda: encoded("ipod", "aac"), 15),
    "call.aac": (lambda: encoded("adts", "aac"), 15),
    "meeting.mp4": (lambda: encoded("mp4", "aac"), 15),
    "film.MOV": (lambda: encoded("mov", "aac"), 15),
    "browser.webm": (lambda: encoded("webm", "libopus", piped=True), 10),
    "message.opus": (lambda: encoded("opus", "libopus"), 10),
    "timit.sph": (lambda: by_libsndfile(VOICES, "NIST"), 60),
    "really flac.wav": (lambda: by_libsndfile(VOICES, "FLAC"), 60),
    "http:%d.aiff": (lambda: by_libsndfile(VOICES, "AIFF"), 60),
}


def found_in(signal, expected):
    """The agreement in dB, wherever an encoder has put it."""
    start = max(0, correlate(signal[0], expected[0]).argmax() - expected.shape[-1] + 1)
    return agreement_db(expected, audio.fitted(signal[:, start:], expected.shape[-1]))


@pytest.mark.parametrize("name", FILES)
def test_it_is_found_and_read_whole(name, tmp_path):
    make, decibels = FILES[name]
    (file := tmp_path / name).write_bytes(make())
    assert Speech(path=str(tmp_path)).talkers() == {file.stem: [file]}
    (signal, rate), header = audio.read(file), audio.inspect(file)
    assert (header.channels, header.sample_rate) == (2, rate)
    assert 6 <= signal.shape[-1] / rate < 6.2 and header.length / rate == pytest.approx(
        signal.shape[-1] / rate, abs=0.04
    )
    assert found_in(audio.resample(signal, rate, RATE), VOICES) > decibels
    part, _ = audio.read(file, 4 * rate, rate)
    assert part.shape == (2, rate) and found_in(signal[:, 4 * rate - 999 : 5 * rate + 999], part) > 25


@pytest.mark.parametrize(
    "make", [lambda x: encoded("mp3", "libmp3lame", x, **VBR), lambda x: by_libsndfile(x, "OGG")]
)
def test_two_files_joined_end_to_end_keep_the_second(make, tmp_path):
    (file := tmp_path / "joined").write_bytes(make(VOICES) + make(VOICES[::-1]))
    signal, _ = audio.read(file)
    assert audio.inspect(file).length / RATE == pytest.approx(12, abs=0.3)
    assert found_in(signal, VOICES) > 12 and found_in(signal, VOICES[::-1]) > 12
    assert found_in(VOICES[::-1], audio.read(file, 9 * RATE, RATE)[0]) > 12


def test_a_change_of_rate_part_of_the_way_in_is_refused(tmp_path):
    (file := tmp_path / "a.mp3").write_bytes(
        b"".join(by_libsndfile(VOICES, "MP3", rate=r) for r in (RATE, 44_100))
    )
    with pytest.raises(ValueError, match="changes its sample rate"):
        audio.read(file)


def test_gsm_is_read(tmp_path):
    (file := tmp_path / "a.wav").write_bytes(by_libsndfile(VOICES[:1], "WAV", "GSM610", 8000))
    with soundfile.SoundFile(file) as peer:
        assert agreement_db(peer.read(peer.frames), audio.read(file)[0][0]) > 80


def test_shorten_is_read_exactly(tmp_path):
    samples = (VOICES[0, : 256 * 100] * 2**15).astype(int)
    (file := tmp_path / "011c0201.wv1").write_bytes(shortened_sphere(samples))
    assert audio.find(tmp_path) == [file] and audio.inspect(file) == (1, len(samples), RATE)
    np.testing.assert_array_equal(audio.read(file, 20_000)[0][0] * 2**15, samples[20_000:])


@given(
    st.sampled_from(
        [
            *(
                ("WAV", subtype)
                for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")
            ),
            *[("FLAC", "PCM_16"), ("FLAC", "PCM_24"), ("OGG", "VORBIS"), ("RF64", None), ("AIFF", "PCM_S8")],
        ]
    ),
    st.integers(1, 8),
    st.integers(1, 30_000),
    st.floats(0, 0.999),
)
def test_any_part_and_every_channel_is_what_libsndfile_reads(tmp_path_factory, kind, channels, length, share):
    length += RATE * (kind[0] == "OGG")  # FFmpeg cannot find the exact end of a file of one page
    file, start = tmp_path_factory.mktemp("any") / "a", int(share * length)
    file.write_bytes(
        by_libsndfile(np.random.default_rng(length).uniform(-0.5, 0.5, (channels, length)), *kind)
    )
    expected = soundfile.read(file, always_2d=True)[0].T
    assert audio.inspect(file) == (channels, length, RATE)
    np.testing.assert_allclose(audio.read(file)[0], expected, atol=1e-6)
    np.testing.assert_allclose(audio.read(file, start, 999)[0], expected[:, start : start + 999], atol=1e-6)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    audio.write(Path("other.wav"), VOICES, RATE)
    Path("a.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(ValueError, match=r"cannot read a\.wav"):
        audio.read(Path("a.wav"))
