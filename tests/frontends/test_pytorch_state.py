"""`md.from_torch` leaves what it is given as it was, and freezes no state that a call changes."""

import random
import warnings
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
import pytest

import meshdsl as md
from tests.frontends.torch_models import by_batch, check_module, nn, normal, seeded, torch
from tests.harness import TIME_LIMIT, assert_same, mesh_of


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.fc = step, nn.Linear(3, 3)
        self.w, self.ws, self.calls, self.last = normal(3), [normal(3)], 0, None
        self.counts, self.generator = np.zeros(1), np.random.default_rng(0)
        self.register_buffer("seen", torch.zeros(3))

    def forward(self, x):
        self.step(self, x)
        return self.fc(x) * self.w * self.ws[0]


def state_of(model):
    tensors = [model.w, *model.ws, model.seen, model.fc.weight]
    return (
        {name: id(value) for name, value in vars(model).items()},
        [(id(each), type(each), each.tolist(), each.requires_grad) for each in tensors],
        (model.counts.tolist(), model.generator.bit_generator.state, model.fc.training),
        (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
    )


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda self, x: setattr(self, "w", self.w * 0.9), '"w"'),
        (lambda self, x: setattr(self, "calls", self.calls + 1), '"calls"'),
        (lambda self, x: setattr(self, "last", x if self.last is None else self.last + x), '"last"'),
        (lambda self, x: self.ws.__setitem__(0, self.ws[0] - x[0]), '"ws.0"'),
        (lambda self, x: setattr(self.w, "data", x), r"\.data"),
        (lambda self, x: (self.w.sub_(1), setattr(self, "calls", self.calls + 1)), '"calls"'),
        (lambda self, x: np.add(self.counts, 1, out=self.counts), '"counts"'),
        (lambda self, x: (self.generator.random(), random.random(), np.random.rand()), '"generator"'),
    ],
)
def test_state_that_a_module_changes_is_refused_and_left_intact(step, words):
    model = seeded(Stateful, step)
    before = state_of(model)
    with pytest.raises(md.Error, match=words):
        md.from_torch(model, normal(4, 3))
    assert state_of(model) == before


def test_tensors_that_a_module_changes_are_changed_by_each_run():
    def step(self, x):
        self.seen = self.seen + x[0]
        self.w.sub_(self.seen)
        self.fc.weight.data.mul_(2)
        self.ws[0].data = self.ws[0] - 1

    model, eager, x = seeded(Stateful, step), seeded(Stateful, step), normal(4, 3)
    before, seen = state_of(model), model.seen
    plan = by_batch(md.from_torch(model, x), mesh_of(x=2))
    assert state_of(model) == before
    for _ in range(2):
        check_module(plan, eager, x)
    assert_same(model.seen, eager.seen)
    assert not seen.any()
    model.fc.weight = nn.Parameter(normal(3, 3))
    with pytest.raises(md.Error, match=r'"fc\.weight" has been replaced'):
        plan.run(x)


def test_state_that_a_function_changes_is_refused_and_left_intact():
    w = start = normal(3)
    ws, options, steps = [w], SimpleNamespace(w=w), {"count": 0}

    def rebinds(x):
        nonlocal w
        w = w - x
        return x * w

    def in_list(x, ws):
        ws[0] = ws[0] - x
        return x * ws[0]

    def in_object(x, options):
        options.w = options.w - x
        return options.w

    def counts(x, steps):
        steps["count"] += 1
        return x * steps["count"]

    for function, args, words in [
        (rebinds, [], '"w"'),
        (in_list, [ws], '"ws.0"'),
        (in_object, [options], '"options.w"'),
        (counts, [steps], '"steps.count"'),
    ]:
        with pytest.raises(md.Error, match=words):
            md.from_torch(function, normal(3), *args)
    assert w is ws[0] is options.w is start
    assert (steps, w.tolist()) == ({"count": 0}, normal(3).tolist())


def test_state_as_the_refusals_advise():
    def step(x, ws, count):
        ws[0] = ws[0] - x
        ws[1].copy_(ws[1] * count.add_(1))
        return ws[0]

    x, ws, count = normal(4), [normal(4) + 1, normal(4) + 2], torch.tensor(1)
    plan, given = md.plan(md.from_torch(step, x, ws, count), mesh_of(x=2)), [ws[1].clone(), count.clone()]
    assert_same(plan.run(x, ws[0], *given, timeout=TIME_LIMIT), step(x, ws, count))
    assert_same(given[0], ws[1])
    assert given[1] == count == 2


def test_what_is_the_same_at_every_call_may_be_kept():
    @lru_cache
    def ramp(count):
        return torch.arange(count)

    def step(self, x):
        torch.manual_seed(5)
        self.fc.train()
        if self.last is None:
            self.last = torch.tensor([1.0, 2.0, 3.0])
        self.w, self.activations = self.last * ramp(3), x * 2

    model, x = seeded(Stateful, step), normal(4, 3)
    before = state_of(model)
    with pytest.warns(UserWarning, match='won\'t set "activations"') as caught:
        program = md.from_torch(model, x)
    assert caught[0].filename == __file__
    assert state_of(model) == before
    check_module(by_batch(program, mesh_of(x=2)), model, x)


@pytest.mark.parametrize("kind", ["DynamicCache", "StaticCache"])
def test_a_cache_of_keys_and_values_is_an_argument_and_a_result(kind):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=30, **sizes)
    model, is_static = seeded(transformers.LlamaForCausalLM, config), kind == "StaticCache"

    @torch.no_grad()
    def filled(ids):
        cache = getattr(transformers, kind)(config=config, **{"max_cache_len": 8} if is_static else {})
        model(torch.tensor(ids), past_key_values=cache)
        return cache

    example, token = filled([[1, 2, 3]]), torch.tensor([[7]])
    held, keys = dict(vars(example.layers[0])), example.layers[0].keys.clone()
    program = md.from_torch(model, token, past_key_values=example)
    assert all(value is held[name] for name, value in vars(example.layers[0]).items())
    assert example.layers[0].keys.equal(keys)
    assert example.get_seq_length() == 3

    cache = filled([[9, 8, 4, 5, 6]] if is_static else [[9, 8, 4]])
    layer, names = cache.layers[0], [x.name.removeprefix("past_key_values.layers.0.") for x in program.args]
    given = {name: getattr(layer, name).clone() for name in names[1:]}
    plan = md.plan(program, mesh_of(x=2))
    assert is_static or tuple(plan.sharding("new.past_key_values.layers.0.keys").shape) == (1, 2, 4, 4)
    results = plan.run(token, *given.values(), timeout=TIME_LIMIT)
    logits, *new = (results, given["keys"], given["values"]) if is_static else results
    with torch.no_grad():
        assert_same(logits, model(token, past_key_values=cache).logits)
    for ours, theirs in zip(new, (layer.keys, layer.values), strict=True):
        assert_same(ours, theirs)


def test_inference_follows_trained_tensors_and_warns_of_what_it_has_kept():
    model, x = nn.BatchNorm1d(3).eval(), normal(4, 3)
    trained, read, folded = normal(3).requires_grad_(), normal(3), normal(3)

    def infer(x):
        return model(x) * trained.exp() * read + folded.exp()

    plan = md.plan(md.from_torch(infer, x), mesh_of(x=2))
    trained.detach().add_(1), read.add_(1)
    with warnings.catch_warnings(action="error"):
        check_module(plan, infer, x)
    folded.add_(1)
    model.train().running_mean = normal(3)
    with pytest.warns(UserWarning) as caught:
        plan.run(x)
    assert {str(each.message).split('"')[1] for each in caught} == {"folded", "model", "model.running_mean"}
