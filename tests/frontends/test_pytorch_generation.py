"""Hugging Face's language models: generation with a cache, and mixtures of experts."""

import pytest

import meshdsl as md
from tests.frontends.torch_models import by_batch, check_module, normal, seeded, torch
from tests.harness import TIME_LIMIT, assert_same, mesh_of

transformers = pytest.importorskip("transformers")
SIZES = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def tiny(name, **options):
    kind = getattr(transformers, name)
    return seeded(kind, kind.config_class(**SIZES, initializer_range=0.5, eos_token_id=None, **options))


@pytest.mark.parametrize(("name", "ranks"), [("GPT2LMHeadModel", 2), ("LlamaForCausalLM", 3)])
def test_greedy_generation_with_a_static_cache(name, ranks):
    model, mesh = tiny(name, intermediate_size=12, num_key_value_heads=1 + (ranks == 2)), mesh_of(x=ranks)
    ids, cache = torch.arange(9).view(3, 3), transformers.StaticCache(config=model.config, max_cache_len=9)
    expected = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=6, do_sample=False)

    def next_token(ids, cache):
        return model(ids, past_key_values=cache).logits[:, -1:].argmax(-1)

    prefill = md.plan(md.from_torch(next_token, ids, cache), mesh, mesh.shard("ids", "x", None))
    tokens = [prefill.run(ids, cache, timeout=TIME_LIMIT)]
    decode = md.plan(md.from_torch(next_token, tokens[0], cache), mesh, mesh.shard("ids", "x", None))
    keys = cache.layers[0].keys
    for _ in range(5):
        tokens.append(decode.run(tokens[-1], cache, timeout=TIME_LIMIT))
    assert torch.cat([ids, *map(torch.from_numpy, tokens)], 1).equal(expected)
    assert cache.layers[0].keys is keys
    assert cache.get_seq_length() == 8
    with pytest.raises(md.Error, match="empty cache"):
        prefill.run(ids, cache)
    with pytest.raises(md.Error, match="Fill it first"):
        decode.run(tokens[0], transformers.StaticCache(config=model.config, max_cache_len=9))
    cache.reset()
    assert_same(prefill.run(ids, cache), tokens[0])


@pytest.mark.parametrize(
    ("name", "ranks", "options"),
    [
        ("MixtralForCausalLM", 2, {"num_local_experts": 4}),
        ("Qwen3MoeForCausalLM", 3, {"num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 8}),
    ],
)
def test_a_stock_mixture_of_experts(name, ranks, options):
    model, ids = (
        tiny(name, intermediate_size=8, num_key_value_heads=1, **options),
        torch.arange(12).view(3, 4),
    )
    plan = by_batch(md.from_torch(model, ids, use_cache=False), mesh_of(x=ranks))
    check_module(plan, lambda ids: model(ids).logits, ids)


def test_grouped_products_have_gradients():
    from transformers.integrations.moe import _grouped_mm

    def gradients(x, matrices, experts):
        x, matrices = x.clone().requires_grad_(), matrices.clone().requires_grad_()
        ends = torch.histc(experts, 3, 0, 2).cumsum(0, dtype=torch.int32)
        with torch.enable_grad():
            return torch.autograd.grad(_grouped_mm(x, matrices, ends).square().sum(), (x, matrices))

    args = normal(8, 4), normal(3, 4, 8), torch.tensor([0.0, 0, 0, 0, 2, 2, 2, 2])
    check_module(by_batch(md.from_torch(gradients, *args), mesh_of(x=2)), gradients, *args)


def test_a_sliding_window_as_the_refusal_advises():
    model = tiny("MistralForCausalLM", intermediate_size=8, num_key_value_heads=1, sliding_window=3)
    ids = torch.arange(12).view(2, 6)

    def logits(ids, cache):
        return model(ids, past_key_values=cache).logits

    with pytest.raises(md.Error, match="StaticLayer"):
        md.from_torch(logits, ids, transformers.StaticCache(config=model.config, max_cache_len=6))
    cache = transformers.Cache(layers=[transformers.StaticLayer(6) for _ in model.model.layers])
    with torch.no_grad():
        expected, _ = model(ids).logits, logits(ids[:, :2], cache)
    decode = md.plan(md.from_torch(logits, ids[:, 2:3], cache), mesh_of(x=2))
    for at in range(2, 6):
        assert_same(decode.run(ids[:, [at]], cache, timeout=TIME_LIMIT), expected[:, [at]], 1e-4)
