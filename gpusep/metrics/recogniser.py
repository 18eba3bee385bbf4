"""A speech recogniser of transformers: one like Whisper, which decodes greedily, or one with a CTC head."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from gpusep.errors import InputError
from gpusep.io.models import MOST_LOADED, Model, loading
from gpusep.runtime.chunks import room_on
from gpusep.runtime.precision import computing

CHUNKS_AT_ONCE, MOST_CLIPS = 8, 64
DECODERS_ROOM = 2**30  # bytes, on any device: a batch shares each reading of the weights
BYTES_PER_SAMPLE = 2000  # in the first convolutions of wav2vec 2.0


class Recogniser:
    def __init__(self, model: Model) -> None:
        from transformers import AutoConfig, AutoModelForCTC, AutoModelForSpeechSeq2Seq, AutoProcessor

        where: dict[str, Any] = {"revision": model.commit, "trust_remote_code": False}
        self.decodes = AutoConfig.from_pretrained(model.name, **where).is_encoder_decoder
        kind: Any = AutoModelForSpeechSeq2Seq if self.decodes else AutoModelForCTC
        self.network, found = kind.from_pretrained(
            model.name, dtype=torch.float32, output_loading_info=True, **where
        )
        if untrained := [key for key in found["missing_keys"] if "masked_spec_embed" not in key]:
            raise InputError(f"{model.name} is no recogniser: it has no weights for {min(untrained)}")
        self.processor = AutoProcessor.from_pretrained(model.name, **where)
        self.sample_rate: int = self.processor.feature_extractor.sampling_rate

    def _prompt(self, language: str) -> dict[str, str]:
        """Left to guess the language, Whisper takes a poor signal for another one."""
        if not (self.decodes and getattr(self.network.generation_config, "is_multilingual", False)):
            return {}
        return {"language": language, "task": "transcribe"}

    def __call__(self, signals: np.ndarray, language: str, device: torch.device) -> list[str]:
        """``signals`` ``(clip, sample)`` have one length, so no padding can change what is heard."""
        size = min(max(1, self._fitting(signals.shape[1], CHUNKS_AT_ONCE * room_on(device))), MOST_CLIPS)
        self.network.to(device)
        with _quietly(), torch.inference_mode():
            parts = (self._texts(signals[k : k + size], language) for k in range(0, len(signals), size))
            return [text.strip() for part in parts for text in part]

    def _fitting(self, length: int, room: int) -> int:
        """How many clips. A decoder's keys and values for one come to about an eighth of its weights."""
        if self.decodes:
            return max(room, DECODERS_ROOM) // (self.network.get_memory_footprint() // 8)
        return room // (BYTES_PER_SAMPLE * length)

    def _texts(self, signals: np.ndarray, language: str) -> list[str]:
        extractor = self.processor.feature_extractor
        is_long = signals.shape[1] > getattr(extractor, "n_samples", np.inf)  # than Whisper's 30 s
        whole = {"truncation": False, "padding": "longest", "return_attention_mask": True} if is_long else {}
        inputs = extractor(list(signals), sampling_rate=self.sample_rate, return_tensors="pt", **whole)
        inputs = inputs.to(self.network.device)
        if not self.decodes:
            return self.processor.tokenizer.batch_decode(self.network(**inputs).logits.argmax(-1))
        settings = self._prompt(language) | ({"return_timestamps": True} if is_long else {})
        tokens = self.network.generate(**inputs, **settings, num_beams=1, do_sample=False)
        return self.processor.tokenizer.batch_decode(tokens, skip_special_tokens=True)


@lru_cache(maxsize=MOST_LOADED)
def recogniser_of(model: Model) -> Recogniser:
    with loading(f"the recogniser {model.name}"), _quietly(), torch.random.fork_rng(devices=[]), computing():
        return Recogniser(model)


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers gives advice at every call. The caller's own setting comes back afterwards."""
    from transformers import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
