"""Word error rate: what a recogniser hears in an estimate, against what its talker said."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gpusep.errors import InputError, require_extra
from gpusep.io.files import spelling
from gpusep.io.models import Model, find_model, one_spelling
from gpusep.metrics.declaration import Detail, Metric
from gpusep.metrics.judges import judged
from gpusep.metrics.recogniser import recogniser_of
from gpusep.metrics.scorer import Match
from gpusep.options import Options

LONGEST_SECONDS = 600
APOSTROPHES = str.maketrans("’‘ʼ`´", "'''''")


@dataclass(frozen=True, kw_only=True)
class Recognition(Options):
    group = "metric"

    recogniser: str = "openai/whisper-small"
    language: str = "en"

    def __post_init__(self) -> None:
        super().__post_init__()  # a folder is one recogniser, however it was spelt
        object.__setattr__(self, "recogniser", spelling(Path(one_spelling(self.recogniser))))


def words_of(text: str, language: str) -> list[str]:
    return _normaliser(language)(text.translate(APOSTROPHES)).split()


@cache
def _normaliser(language: str) -> Callable[[str], str]:
    """That of Whisper's paper (Radford et al., 2023), without its table of British spellings."""
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

    if language == "en":
        return EnglishTextNormalizer({})
    basic: Any = BasicTextNormalizer()
    basic.clean = _without_punctuation  # its own drops marks too, which are the vowels of Indic scripts
    return basic


def _without_punctuation(text: str) -> str:
    return "".join(
        " " if unicodedata.category(c)[0] in "PS" else c for c in unicodedata.normalize("NFKC", text)
    )


def error_rate(transcript: str, hypothesis: str, language: str) -> float:
    """Substitutions, deletions and insertions, as a percentage of the words that were said."""
    import jiwer

    said, heard = (" ".join(words_of(text, language)) for text in (transcript, hypothesis))
    return 100 * jiwer.wer(said, heard) if said else torch.nan


def _model(recogniser: str, language: str) -> Model:
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    if language not in LANGUAGES:
        raise InputError(
            f"metric.language must be one of Whisper's codes, such as en or de, got {language!r}"
        )
    recogniser_of(model := find_model(recogniser, "config.json"))
    return model


def _hypotheses(match: Match, of: str, recogniser: str, language: str) -> list[str]:
    signals, listener = getattr(match, of), recogniser_of(model := _model(recogniser, language))
    listen = partial(listener, language=language, device=signals.device)
    return [
        text or "" for text in judged(listen, (model, language), listener.sample_rate, signals, match.truth)
    ]


def _rates(match: Match, of: str, recogniser: str, language: str) -> Tensor:
    pairs = zip(match.truth.transcripts, _hypotheses(match, of, recogniser, language), strict=True)
    rates = [error_rate(said, heard, language) for said, heard in pairs]
    return match.order.new_tensor(rates, dtype=torch.float64).view(match.order.shape)


def _details(match: Match, of: str, recogniser: str, language: str) -> dict[Detail, list[Any]]:
    words = [len(words_of(text, language)) for text in match.truth.transcripts]
    return {"words": words, "hypothesis": _hypotheses(match, of, recogniser, language)}


def _declared(name: str, label: str, of: str, **rest: Any) -> Metric:
    return Metric(
        name,
        label,
        unit="%",
        format=".1f",
        pooled_over="words",
        counts_failures=True,
        options=Recognition(),
        needs=("reference", "transcript"),
        longest_seconds=LONGEST_SECONDS,
        compute=partial(_rates, of=of),
        details=partial(_details, of=of),
        model=_model,
        require=partial(require_extra, "wer", f"the metric {name}", "transformers", "jiwer"),
        why_missing="its transcript has no words",
        **rest,
    )


WER = _declared("wer", "WER", "estimate", higher_is_better=False, rank=8, plot_rank=1, floor="wer_clean")
WER_CLEAN = _declared("wer_clean", "clean references' WER", "reference", rank=900)
