import json
from functools import partial

import pytest
import torch

from harness import refused, results, saved, succeed, tiny_fit

COMPILE = "rp2f.training.compilation.Compile"


@pytest.mark.slow
def test_compiled_steps_learn_what_plain_ones_do(images, finished, tmp_path, monkeypatch):
    graphs = []

    def backend(graph, inputs, mode=None):  # the real one needs a C++ compiler, and minutes
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    succeed(*tiny_fit(images, tmp_path, "--trainer.callbacks+", COMPILE))
    assert len(graphs) >= 5  # one phase for the first task, and two for each of the others
    torch.testing.assert_close(saved(tmp_path)["state_dict"], saved(finished())["state_dict"])


def test_other_methods_are_refused_by_name(images, tmp_path):
    options = ["--config", "lwm.yaml", "--trainer.callbacks+", COMPILE]
    assert "lwm cannot be compiled" in refused(*tiny_fit(images, tmp_path, *options))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_steps_run_as_cuda_graphs(images, tmp_path):
    callback = json.dumps({"class_path": COMPILE, "init_args": {"mode": "reduce-overhead"}})
    options = ["--trainer.accelerator", "cuda", "--trainer.callbacks+", callback]
    succeed(*tiny_fit(images, tmp_path, *options))
    assert results(tmp_path)["task_il"]["acc"] > 70
