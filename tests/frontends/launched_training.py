"""Under a launcher, each rank's module must end as eager steps leave it."""

import meshdsl as md
from tests.frontends.test_pytorch_training import Trainer, check_step, contents, optim, same, twice
from tests.frontends.torch_models import by_batch, nn, normal
from tests.harness import mesh_of

if __name__ == "__main__":
    ours, theirs = twice(lambda: Trainer(nn.Linear(3, 2, bias=False), optim.Adam))
    x = normal(4, 3)
    plan = by_batch(md.from_torch(ours, x), mesh_of(x=2))
    check_step(plan, theirs, x)
    with plan.resident_state():
        for turn in range(3):
            check_step(plan, theirs, x + turn)
    same(contents(ours, ours.opt), contents(theirs, theirs.opt))
    print("trained")
