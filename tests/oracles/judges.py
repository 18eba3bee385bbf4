"""Word error rates as a plain script of transformers and jiwer finds them, one clip at a time."""

import jiwer
import torch


def plain_recogniser(name):
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(name)
    is_whisper = "whisper" in name
    kind = transformers.WhisperForConditionalGeneration if is_whisper else transformers.Wav2Vec2ForCTC
    model = kind.from_pretrained(name)

    @torch.inference_mode()
    def hear(signal):
        inputs = processor(signal, sampling_rate=16_000, return_tensors="pt")
        if is_whisper:
            tokens = model.generate(**inputs, language="en", task="transcribe")
            return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()
        return processor.batch_decode(model(**inputs).logits.argmax(-1))[0]

    return hear


def plain_wer(said, heard):
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    normalised = EnglishTextNormalizer({})
    return 100 * jiwer.wer(list(map(normalised, said)), list(map(normalised, heard)))
