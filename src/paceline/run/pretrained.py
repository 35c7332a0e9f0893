"""Models of the transformers library: from their source, from a stored architecture, and back to a folder."""

import json
from typing import Any

import torch
from torch import nn

from paceline.config.user_config import Values
from paceline.data.hub import card_of, loading
from paceline.errors import PacelineError, counted, quoted

_JOBS = {
    "encoder": ("AutoModel", "", "an encoder"),
    "writer": ("AutoModelForSeq2SeqLM", "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING", "an encoder-decoder"),
    "causal": ("AutoModelForCausalLM", "MODEL_FOR_CAUSAL_LM_MAPPING", "a causal language model"),
}


def built(job: str, source: Any, architecture: Values, fresh: bool) -> Any:
    """`source` has the `name` and the `revision`. Unless `fresh`, stored weights will follow."""
    maker, known, _ = _JOBS[job]

    def build(library: Any) -> Any:
        if architecture["model_type"] not in library.CONFIG_MAPPING:
            raise ValueError(f'transformers {library.__version__} has no "{architecture["model_type"]}".')
        config = library.AutoConfig.for_model(**json.loads(json.dumps(architecture), object_hook=_untagged))
        if known and (
            type(config) not in getattr(library, known) or config.is_encoder_decoder != (job == "writer")
        ):
            raise wrong_kind(source.name, config, _JOBS[job][2])
        options = {"config": config, "dtype": torch.float32, "trust_remote_code": False}
        if not fresh:
            return getattr(library, maker).from_config(**options)
        card_of(source.name, source.revision).download_weights()
        model, account = getattr(library, maker).from_pretrained(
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
        _require_whole(source.name, model, account, job)
        return model

    model = loading(source.name, build)
    if job == "writer":  # whether T5's output is tied depends on weights that a stored model lacks as yet
        output = model.get_output_embeddings()
        output.weight = nn.Parameter(output.weight.detach().clone())
    return model


def wrong_kind(name: str, config: Any, wanted: str) -> PacelineError:
    return PacelineError(
        f'The pretrained model "{name}" is a {config.model_type}, and this job needs {wanted}. Name one, or '
        "leave the name out for the default."
    )


def save_folder(model: Any, tokenizer: Any, folder: str, **options: Any) -> None:
    """`tokenizer` is of the tokenizers library, or its JSON. `options` go to its wrapper."""
    import tokenizers

    if isinstance(tokenizer, str):
        tokenizer = tokenizers.Tokenizer.from_str(tokenizer)

    def save(library: Any) -> None:
        for role in ("bos", "eos", "pad"):
            number = getattr(model.generation_config, f"{role}_token_id", None)
            if isinstance(number, int) and number >= 0 and (token := tokenizer.id_to_token(number)):
                options[f"{role}_token"] = token
        names = ["input_ids", "attention_mask"]
        wrapped = library.PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, model_input_names=names, **options
        )
        wrapped.save_pretrained(folder)
        model.save_pretrained(folder)

    loading(model.config.model_type, save)


def _untagged(entry: Values) -> Any:
    """JSON has no infinity, so transformers writes it as {"__float__": "Infinity"}."""
    return float(entry["__float__"]) if entry.keys() == {"__float__"} else entry


def _require_whole(name: str, model: Any, account: Values, job: str) -> None:
    """transformers leaves random what it does not find."""
    lacking = [
        *account["missing_keys"],
        *(key if isinstance(key, str) else key[0] for key in account["mismatched_keys"]),
    ]
    unread = ("pooler.", "decoder.") if job == "encoder" else ()
    if lacking := sorted(key for key in lacking if not any(part in key for part in unread)):
        raise PacelineError(
            f'The weights of "{name}" do not fit a {type(model).__name__}: it would be left with '
            f"{counted(len(lacking), 'random tensor')}, such as {quoted(lacking[:2])}. Choose another model, "
            "or save this one again with save_pretrained."
        )


def _require_causal(name: str, model: Any) -> None:
    """transformers also builds BERT and its like as language models. They see the token to be predicted."""
    tokens = torch.tensor([[5, 6, 7, 8], [5, 9, 7, 8]]) % model.get_input_embeddings().num_embeddings
    with torch.no_grad():
        whole = model.eval()(input_ids=tokens).logits
        slack = 1e-4 * whole.abs().max()
        if (whole[0, 0] - whole[1, 0]).abs().max() > slack / 10:
            raise wrong_kind(name, model.config, _JOBS["causal"][2])
        cache = getattr(model(input_ids=tokens[:, :2], use_cache=True), "cache", None)
        rest = model(input_ids=tokens[:, 2:], cache=cache).logits if cache is not None else None
    if rest is None or (rest - whole[:, 2:]).abs().max() > slack:
        raise wrong_kind(name, model.config, "a causal language model with a key-value cache")
