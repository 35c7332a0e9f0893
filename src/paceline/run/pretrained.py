"""Loading transformers models from their source or from a stored architecture, and saving them."""

import json
from typing import Any

import torch
from torch import nn

from paceline.config.user_config import Values
from paceline.data.hub import load_pretrained_info, load_with_transformers
from paceline.errors import PacelineError, pluralize, quote_all

_JOBS = {
    "encoder": ("AutoModel", "", "an encoder"),
    "writer": ("AutoModelForSeq2SeqLM", "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING", "an encoder-decoder"),
    "causal": ("AutoModelForCausalLM", "MODEL_FOR_CAUSAL_LM_MAPPING", "a causal language model"),
}


def build_pretrained(job: str, source: Any, architecture: Values, fresh: bool) -> Any:
    """Build a transformers model for a `job`: "encoder", "writer" (encoder-decoder) or "causal".

    `source` has the `name` and the `revision`. If `fresh`, the pretrained weights are loaded. Otherwise the
    caller loads stored weights afterwards.
    """
    auto_class, mapping_name, wanted = _JOBS[job]

    def build(transformers: Any) -> Any:
        model_type = architecture["model_type"]
        if model_type not in transformers.CONFIG_MAPPING:
            raise ValueError(f'transformers {transformers.__version__} has no "{model_type}".')
        settings = json.loads(json.dumps(architecture), object_hook=_decode_float)
        config = transformers.AutoConfig.for_model(**settings)
        if mapping_name and (
            type(config) not in getattr(transformers, mapping_name)
            or config.is_encoder_decoder != (job == "writer")
        ):
            raise _wrong_architecture_error(source.name, config, wanted)
        options = {"config": config, "dtype": torch.float32, "trust_remote_code": False}
        if not fresh:
            return getattr(transformers, auto_class).from_config(**options)
        load_pretrained_info(source.name, source.revision).download_weights()
        model, loading_info = getattr(transformers, auto_class).from_pretrained(
            source.name,
            revision=source.revision,
            use_safetensors=True,
            use_kernels=False,  # or CUDA would download compiled code
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **options,
        )
        if job == "causal":
            _require_causal(source.name, model)
        _require_all_weights(source.name, model, loading_info, job)
        return model

    model = load_with_transformers(source.name, build)
    if job == "writer":  # whether T5's output is tied depends on weights that a stored model lacks as yet
        output = model.get_output_embeddings()
        output.weight = nn.Parameter(output.weight.detach().clone())
    return model


def _wrong_architecture_error(name: str, config: Any, wanted: str) -> PacelineError:
    return PacelineError(
        f'The pretrained model "{name}" is a {config.model_type}, and this job needs {wanted}. Name one, or '
        "leave the name out for the default."
    )


def save_folder(model: Any, tokenizer: Any, folder: str, **options: Any) -> None:
    """Save a model and its tokenizer in the format of transformers.

    `tokenizer` is a `tokenizers.Tokenizer` or its JSON. `options` go to `PreTrainedTokenizerFast`.
    """
    import tokenizers

    if isinstance(tokenizer, str):
        tokenizer = tokenizers.Tokenizer.from_str(tokenizer)

    def save(transformers: Any) -> None:
        for role in ("bos", "eos", "pad"):
            token_id = getattr(model.generation_config, f"{role}_token_id", None)
            if isinstance(token_id, int) and token_id >= 0 and (token := tokenizer.id_to_token(token_id)):
                options[f"{role}_token"] = token
        names = ["input_ids", "attention_mask"]
        wrapped = transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, model_input_names=names, **options
        )
        wrapped.save_pretrained(folder)
        model.save_pretrained(folder)

    load_with_transformers(model.config.model_type, save)


def _decode_float(entry: Values) -> Any:
    """Decode {"__float__": "Infinity"}, which transformers writes because JSON has no infinity."""
    return float(entry["__float__"]) if entry.keys() == {"__float__"} else entry


def _require_all_weights(name: str, model: Any, loading_info: Values, job: str) -> None:
    """Raise an error if a needed tensor was not loaded, since transformers leaves those random."""
    missing = [
        *loading_info["missing_keys"],
        *(key if isinstance(key, str) else key[0] for key in loading_info["mismatched_keys"]),
    ]
    unused_prefixes = ("pooler.", "decoder.") if job == "encoder" else ()
    if missing := sorted(key for key in missing if not any(part in key for part in unused_prefixes)):
        raise PacelineError(
            f'The weights of "{name}" do not fit a {type(model).__name__}: it would be left with '
            f"{pluralize(len(missing), 'random tensor')}, such as {quote_all(missing[:2])}. "
            "Choose another model, or save this one again with save_pretrained."
        )


def _require_causal(name: str, model: Any) -> None:
    """Raise an error unless the model is causal and has a working key-value cache.

    transformers also builds BERT and the like as language models, but they see the token to be predicted.
    """
    tokens = torch.tensor([[5, 6, 7, 8], [5, 9, 7, 8]]) % model.get_input_embeddings().num_embeddings
    with torch.no_grad():
        logits = model.eval()(input_ids=tokens).logits
        tolerance = 1e-4 * logits.abs().max()
        if (logits[0, 0] - logits[1, 0]).abs().max() > tolerance / 10:
            raise _wrong_architecture_error(name, model.config, _JOBS["causal"][2])
        cache = getattr(model(input_ids=tokens[:, :2], use_cache=True), "cache", None)
        cached_logits = model(input_ids=tokens[:, 2:], cache=cache).logits if cache is not None else None
    if cached_logits is None or (cached_logits - logits[:, 2:]).abs().max() > tolerance:
        raise _wrong_architecture_error(name, model.config, "a causal language model with a key-value cache")
