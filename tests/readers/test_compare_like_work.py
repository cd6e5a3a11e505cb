"""`compare` judges only results of the same work."""

import json
from pathlib import Path

import pytest

RESULT = {"completed": 10, "total_output_tokens": 500, "output_throughput": 100, "duration": 5}


@pytest.mark.parametrize(
    ("control", "tuned", "verdict"),
    [
        ({"mean_ttft_ms": 10}, {"mean_ttft_ms": 10}, "pass"),
        ({"mean_ttft_ms": 10}, {"mean_ttft_ms": 100}, "fail"),
        ({}, {"total_output_tokens_retokenized": 5}, "invalid"),
        ({"total_output_tokens": 0}, {"total_output_tokens": 0}, "invalid"),
        ({}, {"output_lens": [100] * 5 + [0] * 5}, "invalid"),
        ({"model_id": "/models/llama-70b/hf"}, {"model_id": "/models/llama-8b/hf"}, "invalid"),
        ({"model_id": "/models/llama-8b/hf"}, {"model_id": "meta/Llama-8B"}, "pass"),
        ({"model_id": "/models/v1"}, {"model_id": "/models/v2"}, "invalid"),
        ({"model_id": "/sft/checkpoint-100"}, {"model_id": "/sft/checkpoint-900"}, "invalid"),
        ({"model_id": "/sft/checkpoint-100"}, {"model_id": "/sft"}, "invalid"),
        ({"model_id": "/a/sft/checkpoint-100/hf"}, {"model_id": "/b/sft/checkpoint-100"}, "pass"),
        ({"model_id": "/qwen/model.gguf"}, {"model_id": "/qwen/model.safetensors"}, "invalid"),
        ({"model_id": "/models--a--b/snapshots/1f"}, {"model_id": "/models--a--b/snapshots/2e"}, "invalid"),
        ({"median_e2el_ms": 500}, {"median_e2el_ms": 4000}, "fail"),
        ({"p50_tpot_ms": 5}, {"p50_tpot_ms": 50}, "fail"),
        ({"random_input_len": 8000}, {"random_input_len": 100}, "invalid"),
        ({"input_len": 8, "total_input_tokens": 90}, {"input_len": 1024, "total_input_tokens": 90}, "pass"),
        ({"dataset_name": "random"}, {"dataset_name": "sharegpt"}, "invalid"),
    ],
)
def test_compare_passes_only_the_same_work_done_as_well(cli, control, tuned, verdict):
    for name, fields, start in (("control", control, 100), ("tuned", tuned, 101)):
        launches = [RESULT | fields | {"output_throughput": start + launch / 10} for launch in range(4)]
        Path(name).write_text("\n".join(map(json.dumps, launches)))
    assert cli("compare", "--control=control", "--tuned=tuned", "--json").json()["verdict"] == verdict


@pytest.mark.parametrize("label", ["dataset_name", "model_id"])
def test_a_result_without_a_label_does_not_make_two_labels_alike(cli, label):
    launches = [RESULT | {label: name, "output_throughput": 100 + n / 10} for n, name in enumerate([None, *"aabbb"])]
    Path("control").write_text("\n".join(map(json.dumps, launches[:3])))
    Path("tuned").write_text("\n".join(map(json.dumps, launches[3:])))
    assert "a against b" in cli("compare", "--control=control", "--tuned=tuned", "--json").json()["problems"][0]
