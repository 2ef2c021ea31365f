"""Short ways to write a transform script. Its first step is on line 3."""


def script(*steps):
    header = ["!op = !transform.any_op", "transform.named_sequence @steps(%root: !op) {"]
    return "\n".join([*header, *steps, "transform.yield", "}"])


def step(text, results, name="a"):
    """An op of `transform.structured` on one handle."""
    types = f"({', '.join(['!op'] * results)})" if results > 1 else "!op"
    return f"%{name}:{results} = transform.structured.{text} : (!op) -> {types}"


def match(name, handle=None):
    return step(f'match attributes {{meshdsl.name = "{name}"}} in %root', 1, handle or name)


TILE = step("tile_using_for %h tile_sizes [4, 8]", 3)
FUSE = step("fuse %y tile_sizes [4, 8]", 3)
