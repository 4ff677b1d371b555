import pytest
import torch

from tests.trainer.toys import Points, Regression, assert_same_weights, trainer


class Network(torch.nn.Sequential):
    def forward(self, x):  # the compiler passes over PyTorch's own classes
        return self[2](self[1](self[0](x)))


@pytest.mark.slow
def test_the_real_compiler_trains_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "code"))
    torch.compiler.reset()
    for name in ("eager", "compiled"):
        task = Regression()
        task.model = Network(*task.model)
        trainer(tmp_path / name, max_steps=3, compile=name == "compiled").fit(task, Points(16))
    assert any((tmp_path / "code").rglob("*.so"))
    assert_same_weights(tmp_path / "compiled", tmp_path / "eager", 1e-5)
