"""Many kinds of model, with small random weights, against PyTorch."""

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.torch_models import Layer, by_batch, check_module, functional, nn, normal, seeded, torch
from tests.harness import kinds, mesh_of


def test_a_megatron_layer_needs_only_its_two_all_reduces():
    model, x, mesh = seeded(Layer), normal(4, 6, 32), mesh_of(data=2, model=2)
    directives = [
        *(mesh.shard(f"{name}.weight", "model", None) for name in ("q", "k", "v", "mlp.fc1")),
        *(mesh.shard(f"{name}.weight", None, "model") for name in ("out", "mlp.fc2")),
        mesh.shard("x", "data", None, None),
    ]
    plan = md.plan(md.from_torch(model, x), mesh, *directives)
    assert kinds(check_module(plan, model, x)) == ["all_reduce"] * 2


def test_an_encoder_layer_split_by_batch_needs_no_exchange():
    model, x = seeded(nn.TransformerEncoderLayer, 16, 4, 24, batch_first=True), normal(4, 5, 16)
    assert kinds(check_module(by_batch(md.from_torch(model, x), mesh_of(x=3)), model, x)) == []


def test_a_convolutional_network_split_by_height_trades_only_halos_and_sums():
    model = seeded(
        lambda: nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"),
            nn.BatchNorm2d(4),
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(4, 4, 3, padding=1, groups=2),
            nn.GroupNorm(2, 4),
            nn.Upsample(scale_factor=2),
            nn.AvgPool2d(2),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.ConvTranspose2d(4, 2, 4, 2, 1),
        )
    )
    model[1].running_mean, model[1].running_var = normal(4), normal(4).exp()
    x, mesh = normal(1, 3, 48, 16), mesh_of(rows=3)
    plan = md.plan(md.from_torch(model, x), mesh, mesh.shard("input", None, None, "rows", None))
    assert set(kinds(check_module(plan, model, x))) == {"halo", "all_reduce"}


def test_attention_with_masks_and_groups():
    def attend(q, k, allowed, bias):
        attention = functional.scaled_dot_product_attention
        return attention(q, k, k + 1, allowed, enable_gqa=True), attention(q, q, q, bias, scale=0.1)

    allowed = normal(2, 1, 3, 5) > 0
    allowed[0, 0, 1] = False
    args = normal(2, 4, 3, 8), normal(2, 2, 5, 8), allowed, normal(2, 4, 3, 3)
    assert kinds(check_module(by_batch(md.from_torch(attend, *args), mesh_of(x=2)), attend, *args)) == []


def test_recurrent_layers():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.gru = nn.LSTM(3, 4, batch_first=True), nn.GRU(4, 5, batch_first=True)

        def forward(self, x):
            outputs, state = self.lstm(x)
            return self.gru(outputs), state

    model, x = seeded(Recurrent), normal(4, 2, 3)
    check_module(by_batch(md.from_torch(model, x), mesh_of(x=2)), model, x)


def test_scans_sorts_scatters_and_statistics():
    def function(x, keys):
        updates = x.scatter_add(1, keys, x), x.index_put((keys[:1, 0],), x[0] * 2)
        return x.cumsum(1), x.topk(2), x.gather(1, keys), x.argmax(1), x.var(0), x.std(correction=0), updates

    args = normal(4, 6), torch.arange(24).reshape(4, 6) ** 2 % 4
    check_module(by_batch(md.from_torch(function, *args), mesh_of(x=2)), function, *args)


def test_bytes_keep_their_sign():
    def function(u, i):
        return u / 255, u + 100, u // 3, u > 200, u.amax(1), u.sum(0), u.T, i % 3, i.abs(), i * u, i.float()

    u = (torch.arange(24).reshape(4, 6) * 11).to(torch.uint8)
    args = u, u.to(torch.int8)
    check_module(by_batch(md.from_torch(function, *args), mesh_of(x=2)), function, *args)


def test_bags_distances_and_complex_numbers():
    def function(table, keys, offsets):
        bags = [
            functional.embedding_bag(keys, table, offsets, mode=x, padding_idx=2) for x in ("sum", "mean")
        ]
        return bags, torch.cdist(table, table * 2, 1), torch.fft.rfft(table).abs()

    args = normal(5, 4), torch.tensor([4, 2, 0, 1, 1, 3]), torch.tensor([0, 3, 3, 5])
    check_module(by_batch(md.from_torch(function, *args), mesh_of(x=2)), function, *args)


def test_fourier_transforms():
    def function(x):
        half = torch.fft.rfftn(x, norm="ortho")
        whole = torch.fft.ifft(torch.fft.fft2(x), 12, 1, "forward")
        by_tables = torch.fft.fft(x[0, 0], 131), torch.fft.rfft(x[0, 0], 4096)  # Bluestein, and four steps.
        return (
            *by_tables,
            torch.fft.irfftn(half, (4, 6, 7)),
            torch.fft.hfft(half),
            whole,
            torch.fft.ihfft(x).imag,
        )

    x = normal(4, 6, 12)
    check_module(by_batch(md.from_torch(function, x), mesh_of(x=2)), function, x)


def test_indexing_by_constants():
    patterns = [
        [0, 1, 2, 3],
        [3, 2, 1, 0, 0, 0],
        [0, 2],
        [-1],
        [0, 0, 0, 1, 1, 2, 2, 3],
        [2, 0, 3, 0, 2, 0, 3, 1],
    ]

    def function(x):
        rows, columns = torch.arange(3), torch.tensor([1, 2, 3])
        crossed = x[rows[:, None], columns], x[rows, columns[:, None]], x[rows, columns], x[rows, :, columns]
        order = torch.arange(4).view(2, 2).T.contiguous().view(4)
        return [x[:, torch.tensor(each)] for each in patterns], crossed, x[:, order]

    x = normal(3, 4, 5)
    check_module(by_batch(md.from_torch(function, x), mesh_of(x=2)), function, x, tolerance=0)


@pytest.mark.parametrize("name", ["BertModel", "LlamaForCausalLM", "ViTModel"])
def test_transformers_split_by_batch_need_no_exchange(name):
    kind = getattr(pytest.importorskip("transformers"), name)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 4}
    config = kind.config_class(vocab_size=30, num_key_value_heads=2, image_size=8, patch_size=4, **sizes)
    model, ids = seeded(kind, config), torch.arange(20).reshape(4, 5)
    args = [normal(4, 3, 8, 8)] if name == "ViTModel" else [ids, (ids % 7 < 6).long()]
    plan = by_batch(md.from_torch(model, *args), mesh_of(x=2))

    def tensors(*given):
        return [each for each in model(*given).values() if isinstance(each, torch.Tensor)]

    assert kinds(check_module(plan, tensors, *args)) == []
    key, first = next(iter(model(*args).items()))
    assert np.array_equal(plan.sharding(key).shape, first.shape)
