"""A pretrained model's own settings, and its download from a hub on loopback."""

import json
import logging

import pytest

from paceline.data.hub import load_pretrained_info
from tests import samples
from tests.data.hub_server import COMMIT, serving

CONFIG = {"config.json": {"model_type": "bert"}}
EMBEDDER = CONFIG | {
    "modules.json": [],
    "1_Pooling/config.json": {"pooling_mode_cls_token": True},
    "sentence_bert_config.json": {"max_seq_length": 77},
}


def encoded(files):
    return {name: json.dumps(content).encode() for name, content in files.items()}


def card_with(folder, files):
    for name, content in encoded(files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    return load_pretrained_info(str(folder))


@pytest.fixture
def hub(tmp_path):
    with serving(tmp_path / "home") as hub:
        yield hub


def test_a_revision_is_recorded_and_each_failure_names_its_cause(hub):
    files = encoded(CONFIG | {"model.safetensors": "", "tokenizer.json": ""})
    hub.models = {f"a/{name}": files for name in ("known", "gated", "forbidden", "mute", "later")}
    hub.models["a/pickled"] = encoded(CONFIG | {"pytorch_model.bin": ""})
    hub.refusals = {
        ("a/gated", "config.json"): (401, "GatedRepo"),
        ("a/forbidden", "model.safetensors"): (403, None),
        ("a/mute", "tokenizer.json"): (403, None),
    }
    causes = {
        "load_pretrained_info('a/unknown')": "has no such model",
        "load_pretrained_info('./absent')": "There is no folder",
        "load_pretrained_info('a/gated')": "it is gated",
        "load_pretrained_info('a/forbidden').download_weights()": "refuses access with status 403",
        "load_pretrained_info('a/mute').tokenizer()": "refuses access with status 403",
        "load_pretrained_info('a/pickled').download_weights()": "has no safetensors weights",
    }
    known, later = "load_pretrained_info('a/known').revision", "load_pretrained_info('a/later')"
    (revision, *failures), _ = hub.ask(known, *causes)
    assert revision == COMMIT
    for failure, cause in zip(failures, causes.values(), strict=True):
        assert failure.startswith("PacelineError") and cause in failure

    proxied = {"HF_ENDPOINT": f"https://{hub.address}", "HTTPS_PROXY": f"http://{hub.address}"}
    (revision, failure), _ = hub.ask(known, later, **proxied)
    assert revision == COMMIT and failure.startswith("PacelineError") and "proxy refuses" in failure
    hub.stop_listening()
    (revision, failure), _ = hub.ask(known, later)
    assert revision == COMMIT and failure.startswith("PacelineError") and "cannot be reached" in failure


def test_offline_a_model_has_its_own_settings_or_is_refused(hub):
    hub.models = {f"a/{name}": encoded(EMBEDDER) for name in ("ours", "theirs")} | {
        "a/plain": encoded(CONFIG)
    }
    # transformers fetches single files, and never those of sentence-transformers.
    fetches = [f"fetch('a/{name}', 'config.json')" for name in ("theirs", "plain")]
    setup = "from huggingface_hub import hf_hub_download as fetch"
    hub.ask("load_pretrained_info('a/ours')", *fetches, "fetch('a/plain', 'modules.json')", setup=setup)
    questions = [
        f"load_pretrained_info('a/theirs').{setting}"
        for setting in ("pooling", "trained_max_tokens", "pixel_statistics")
    ]
    (ours, plain, architecture, *refusals), _ = hub.ask(
        "load_pretrained_info('a/ours').pooling, load_pretrained_info('a/ours').trained_max_tokens",
        "load_pretrained_info('a/plain').pooling",
        "load_pretrained_info('a/theirs').architecture",
        *questions,
        HF_HUB_OFFLINE="1",
    )
    assert (ours, plain, architecture) == (["first", 77], "mean", CONFIG["config.json"])
    assert all(refusal.startswith("PacelineError: Cannot tell how") for refusal in refusals)


def test_a_large_download_is_announced_once_and_has_a_progress_bar(hub):
    shards = {f"model-0000{i}-of-00002.safetensors": bytes([i]) * 1_500_000 for i in (1, 2)}
    others = {"model.safetensors.index.json": {}, "onnx/model.safetensors": "", "pytorch_model.bin": ""}
    hub.models = {"a/large": encoded(CONFIG | others) | shards}
    download = "load_pretrained_info('a/large').download_weights()"
    _, said = hub.ask(download, download, TQDM_POSITION="-1")  # which draws bars without a terminal
    assert said.count("Downloading 3 MB of a/large") == 1 and "1.50M/1.50M" in said and "json" not in said
    assert "Fetching" not in said
    fetched = {file.name for file in hub.home.glob("hub/*/snapshots/*/*")}
    assert fetched == {"config.json", "model.safetensors.index.json", *shards}


def test_loading_is_silent_and_leaves_the_hosts_logging_and_progress_bars_as_they_were(tmp_path, capfd):
    import transformers
    from huggingface_hub.utils import are_progress_bars_disabled

    from paceline.config.encoders import PretrainedText
    from paceline.run.pretrained import build_pretrained

    def settings():
        hidden = are_progress_bars_disabled("huggingface_hub.http_get")
        return transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled(), hidden

    name = str(samples.write_bert(tmp_path / "bert"))
    transformers.logging.set_verbosity_warning()
    capfd.readouterr()
    build_pretrained(
        "encoder",
        PretrainedText(type="pretrained", name=name),
        load_pretrained_info(name).architecture,
        fresh=True,
    )
    assert settings() == (logging.WARNING, True, False) and capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("files", "size", "mean", "std"),
    [
        (
            {"processor_config.json": {"image_processor": {"size": 40, "image_mean": 0.1, "image_std": 0.2}}},
            *(40, 0.1, 0.2),
        ),
        (
            {"preprocessor_config.json": {"feature_extractor_type": "ViTFeatureExtractor", "size": 8}},
            8,
            0.5,
            0.5,
        ),
        (
            {"preprocessor_config.json": {"rescale_factor": 2 / 255, "image_mean": 1, "image_std": 1}},
            *(224, 0.5, 0.5),
        ),
    ],
)
def test_images_are_prepared_as_the_models_processor_does(tmp_path, files, size, mean, std):
    card = card_with(tmp_path, CONFIG | files)
    assert (card.image_size, card.pixel_statistics) == (size, ([mean] * 3, [std] * 3))


def test_a_folder_from_sentence_transformers_6_gives_its_pooling_and_length(tmp_path):
    folder = samples.write_bert(tmp_path / "bert")
    tokenizer = json.loads((folder / "tokenizer_config.json").read_text()) | {"model_max_length": 384}
    files = {"1_Pooling/config.json": {"pooling_mode": "cls"}, "tokenizer_config.json": tokenizer}
    card = card_with(
        folder, files | {"sentence_bert_config.json": {"module_output_name": "token_embeddings"}}
    )
    assert (card.pooling, card.trained_max_tokens) == ("first", 384)


def test_a_default_that_stands_in_for_a_models_setting_gets_a_warning(tmp_path, caplog):
    card = card_with(tmp_path, CONFIG | {"1_Pooling/config.json": {"pooling_mode_weightedmean_tokens": True}})
    assert card.pooling == "mean" and "weightedmean pooling" in caplog.text
    assert card.pixel_statistics[0][0] == 0.485 and "as for ImageNet" in caplog.text


@pytest.mark.parametrize(
    ("settings", "prompt"),
    [
        ({"prompts": {"query": "Search: ", "document": ""}, "default_prompt_name": None}, ""),
        ({"prompts": {"query": "query: "}, "default_prompt_name": "query"}, "query: "),
        ({"prompts": {"query": "q: ", "Classification": "c: "}, "default_prompt_name": "query"}, "c: "),
    ],
)
def test_a_retrieval_prompt_is_used_only_if_it_is_the_models_default(tmp_path, settings, prompt):
    assert card_with(tmp_path, CONFIG | {"config_sentence_transformers.json": settings}).prompt == prompt
