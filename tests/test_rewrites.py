"""The exact text that the migration's passes produce. Each program also runs on torch, before and after."""

import pytest
from harness.patches import check_migration, check_text, program, sides
from harness.running import run

from autograd_fix import api
from autograd_fix.options import Options

ASSUME_TENSORS = Options(assume_tensors=True)


def each_patch(**patches):
    return pytest.mark.parametrize("patch", patches.values(), ids=patches)


def test_a_first_file_gets_all_three_rewrites(sandbox):
    before, after = sides("""
          import torch.nn as nn

        - act = nn.ReLU(inplace=True)
        + act = nn.ReLU(inplace=False)

          def normalise(a, b):
        -     a /= b
        +     a = a / b
              return a

          def patch(x, mask, f):
        -     x[mask] = f(x[mask])
        +     value = f(x[mask])
        +     x = x.clone()
        +     x[mask] = value
              return x
    """)
    sandbox.write("model.py", before)
    done = sandbox.run("--diff", "model.py")
    assert (done.returncode, sandbox.read("model.py")) == (1, before)
    sandbox.git("apply", stdin=done.raw)
    assert sandbox.read("model.py") == after


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((f"x {op}= y", f"x = x {op} y") for op in ("+", "-", "*", "/", "%", "**")),
        *((f"x {op}= y + 1", f"x = x {op} (y + 1)") for op in ("+", "-", "*", "/", "%", "**")),
        *((f"x {op}= y * 2", f"x = x {op} (y * 2)") for op in ("*", "/", "%", "**")),
        *((f"x {op}= y * 2", f"x = x {op} y * 2") for op in ("+", "-")),
        *((f"x {op}= y ** 2", f"x = x {op} y ** 2") for op in ("+", "-", "*", "/", "%")),
        ("x **= y ** 0.5", "x = x ** (y ** 0.5)"),
        ("x **= -y", "x = x ** -y"),
        ("x -= -y", "x = x - -y"),
        ("x *= y @ y.T @ y", "x = x * (y @ y.T @ y)"),
        ("x *= y > 2", "x = x * (y > 2)"),
        ("x += y if y.ndim else 2", "x = x + (y if y.ndim else 2)"),
        ("x *= y.ndim or 2", "x = x * (y.ndim or 2)"),
        ("x += not y.ndim", "x = x + (not y.ndim)"),
        ("x *= (z := y + 1)", "x = x * (z := y + 1)"),
        ("x *= (y + 1)", "x = x * (y + 1)"),
        ("x *= (y + 1) - (y + 3)", "x = x * ((y + 1) - (y + 3))"),
        ("x*=y+1", "x=x*(y+1)"),
    ],
)
def test_an_operator_gets_the_parentheses_that_it_needs(old, new):
    check_migration(f"- {old}\n+ {new}")


@pytest.mark.parametrize(
    ("operator", "value", "grouped"),
    [
        ("//", "y * 2", "(y * 2)"),
        ("<<", "y + 1", "y + 1"),
        (">>", "y >> 1", "(y >> 1)"),
        ("&", "y | 1", "(y | 1)"),
        ("&", "y << 1", "y << 1"),
        ("^", "y | 1", "(y | 1)"),
        ("|", "y & 1", "y & 1"),
        ("|", "y > 2", "(y > 2)"),
    ],
)
def test_an_integer_operator_does_too(operator, value, grouped):
    """Integers carry no gradient, so these are rewritten only where they break a backward."""
    before, after = map(
        program,
        sides(f"""
              ids, y = torch.arange(4), torch.arange(1, 5)
              x = x.index_select(0, ids)
            - ids {operator}= {value}
            + ids = ids {operator} {grouped}
              x = x * ids[:, None]
        """),
    )
    check_text(before, after)
    assert run({"main.py": after}).differs_from(run({"main.py": before}, copying_saves=True)) is None


@each_patch(
    comments="""
          # before
        - x  +=  y  # beside
        + x  =  x + y  # beside
          # after
    """,
    several_lines="""
        - x *= (  # why
        + x = x * (  # why
              y + 1  # one
          )
    """,
    backslash="""
        - x *= y + \\
        -     1
        + x = x * (y + \\
        +     1)
    """,
    semicolons="""
        - z = y * 2; x += z; x.mul_(3)
        + z = y * 2; x = x + z; x = x.mul(3)
    """,
    one_line_suite="""
        - if y.ndim: x -= y
        + if y.ndim: x = x - y
    """,
    item_in_a_one_line_suite="""
        - if y.ndim: x[0] = x[1] * 2
        + if y.ndim: value = x[1] * 2; x = x.clone(); x[0] = value
    """,
    item_with_a_comment="""
          # before
        + x = x.clone()
          x[0] = 0  # beside
    """,
    method_over_several_lines="""
        - x.add_(
        + x = x.add(
              y,  # the shortcut
              alpha=2,
          )
    """,
    wide_characters="""
        - é = "日本"; x += y
        + é = "日本"; x = x + y
    """,
)
def test_comments_and_layout_stay(patch):
    check_migration(patch)


@each_patch(
    plain="""
        + x = x.clone()
          x[y > 2] = 0
    """,
    augmented="""
        + x = x.clone()
          x[:, 0] += y[:, 1]
    """,
    value_before_the_clone="""
        - x[y > 2] = torch.tanh(x[y > 2])
        + value = torch.tanh(x[y > 2])
        + x = x.clone()
        + x[y > 2] = value
    """,
    name_is_taken="""
          value = y * 2
        - x[0] = x[1] + 1
        + x_value = x[1] + 1
        + x = x.clone()
        + x[0] = x_value
          x = x * value
    """,
    both_names_are_taken="""
          value, x_value = y * 2, y * 3
        - x[0] = x[1] + 1
        + x_value_2 = x[1] + 1
        + x = x.clone()
        + x[0] = x_value_2
          x = x * value * x_value
    """,
    global_name_is_taken="""
          value = 3
          def f(x, y):
              x = torch.add(x, 1)
        -     x[0] = x[1] + 1
        +     x_value = x[1] + 1
        +     x = x.clone()
        +     x[0] = x_value
              return x * value
    """,
    one_clone_for_a_run="""
        + x = x.clone()
          x[0] = 0
          x[1] = y[1]
          x[2] += y[2]
    """,
    no_clone_for_each_turn="""
          for i in range(len(x)):
              x[i] = y[i] * 2
    """,
    fresh_buffer="""
          out = torch.zeros(4, 5)
          out[0] = x[0]
          x = out + y
    """,
)
def test_an_item_assignment_writes_into_a_clone(patch):
    check_migration(patch)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x.add_(y)", "x = x.add(y)"),
        ("x = x.add_(y)", "x = x.add(y)"),
        ("x.add_(y).mul_(2).clamp_(max=7)", "x = x.add(y).mul(2).clamp(max=7)"),
        ("x = (x + y).sub_(1).neg_()", "x = (x + y).sub(1).neg()"),
        ("torch.relu_(x)", "x = torch.relu(x)"),
        ("F.leaky_relu_(x)", "x = F.leaky_relu(x)"),
        ("x.unsqueeze_(0)", "x = x.unsqueeze(0)"),
    ],
)
def test_a_method_becomes_its_twin(old, new):
    check_migration(f"- {old}\n+ {new}")


@pytest.mark.parametrize(
    "call", ["copy_(y)", "zero_()", "fill_(2)", "normal_()", "bernoulli_(0.5)", "gt_(y)"]
)
def test_a_method_with_no_twin_works_on_a_clone_of_what_a_caller_may_have_saved(call):
    check_migration(f"  def f(x, y):\n-     x.{call}\n+     x = x.clone().{call}\n      return x")
    assert check_migration(f"x.{call}").declined == ["the op has no out-of-place form"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("torch.add(x, y, out=x)", "x = torch.add(x, y)"),
        ("torch.add(x, y, out=x, alpha=2)", "x = torch.add(x, y, alpha=2)"),
        ("x = torch.mul(x, y, out=x)", "x = torch.mul(x, y)"),
    ],
)
def test_out_becomes_an_assignment(old, new):
    """`out=` raises on operands that carry gradient, so the program passes none."""
    check_migration(f"""
          def f(x, y):
        -     {old}
        +     {new}
              return x
          def main():
              return f(torch.randn(3), torch.randn(3))
    """)


@pytest.mark.parametrize(
    "code",
    [
        "act = nn.ReLU(inplace=FLAG)",
        "act = nn.ReLU(FLAG)",
        "act = nn.LeakyReLU(0.2, FLAG)",
        "act = nn.Dropout(0.5, FLAG)",
        "act = nn.Sequential(nn.Linear(5, 5), nn.SiLU(inplace = FLAG))",
        "act = lambda t: F.relu(t, inplace=FLAG)",
        "act = lambda t: F.dropout(t, 0.5, True, FLAG)",
        "act = partial(nn.ELU, inplace=FLAG)()",
        "act = partial(F.relu, inplace=FLAG)",
        "act = nn.ReLU(**{'inplace': FLAG})",
        "keywords = dict(inplace=FLAG)\nact = nn.Hardswish(**keywords)",
        "def make(act_layer=nn.ReLU):\n    return act_layer(inplace=FLAG)\nact = make()",
        "def make(inplace=FLAG):\n    return nn.ReLU(inplace=inplace)\nact = make()",
        "from torch.nn import ReLU as Rectifier\nact = Rectifier(FLAG)",
    ],
)
def test_a_flag_is_turned_off_where_it_is_spelt(code):
    use = "\ndef f(x, y):\n    return act(x - y)\n"
    before, after = (program(code.replace("FLAG", flag) + use) for flag in ("True", "False"))
    check_text(before, after)
    assert run({"main.py": after}).differs_from(run({"main.py": before})) is None


@each_patch(
    function="""
          x = x - y
        - F.relu(x, inplace=True)
        + x = F.relu(x, inplace=False)
    """,
    layer="""
        - act = nn.ReLU(inplace=True)
        + act = nn.ReLU(inplace=False)
          x = x - y
        - act(x)
        + x = act(x)
    """,
)
def test_a_dropped_result_is_kept(patch):
    check_migration(patch)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("z = x.view(-1)\nx += y\nx = z * 2", "another reference reads"),
        ("z = x - y\nx = F.relu(z, inplace=True) + z", "another reference reads"),
        ("x = x.t()\nx.masked_fill_(y.t() > 2, 0)", "another memory layout"),
        ("for i in range(len(x)):\n    x[i] += y[i]", "outlives the loop"),
        ("def g(a):\n    a *= 2\ndef f(x, y):\n    g(x)\n    return x", "does not return the result"),
    ],
)
def test_an_unsafe_rewrite_is_declined_with_its_reason(code, reason):
    assert [reason in each for each in check_migration(code).declined] == [True]


@pytest.mark.parametrize(
    "code",
    [
        "with torch.no_grad():\n    x += y",
        "with torch.autograd.no_grad():\n    x += y",
        "with torch.set_grad_enabled(False):\n    x += y",
        "with torch.autograd.set_grad_enabled(mode=False):\n    x += y",
        "with torch.inference_mode():\n    x += y",
        "with torch.random.fork_rng(), torch.no_grad():\n    x.add_(y)",
        "from torch import no_grad as frozen\nwith frozen():\n    x += y",
        "import torch as th\nwith th.no_grad():\n    x[0] = 0",
        "context = torch.no_grad()\nwith context:\n    x += y",
        "torch.set_grad_enabled(False)\nx += y\ntorch.set_grad_enabled(True)",
        "if not torch.is_grad_enabled():\n    x += y",
        "if not x.requires_grad:\n    x += 1",
        *(
            f"@torch.{mode}\ndef g(a):\n    a *= 2\n    return a\ndef f(x, y):\n    return x + g(y + 1)"
            for mode in ("no_grad()", "no_grad", "inference_mode()", "inference_mode")
        ),
    ],
)
def test_code_without_gradient_is_not_ours(code):
    result = check_migration(code)
    assert (result.findings, result.declined) == ([], [])


@pytest.mark.parametrize(
    "context",
    ["torch.no_grad(), torch.enable_grad()", "torch.set_grad_enabled(True)", "torch.inference_mode(False)"],
)
def test_gradient_that_is_switched_on_counts(context):
    check_migration(f"  with {context}:\n-     x += y\n+     x = x + y")


@each_patch(
    operator="  x = x.bfloat16()\n- x += y\n+ x = x.clone().add_(y)",
    operand_without_gradient="  x = x.bfloat16()\n- x += y.detach()\n+ x = (x + y.detach()).to(x.dtype)",
    method="  x = x.bfloat16()\n- x.add_(y.detach())\n+ x = x.clone().add_(y.detach())",
    number_operand="  x = x.bfloat16()\n- x *= 2\n+ x = x * 2",
    sum_that_starts_as_a_number="""
          total = 0.0
          total += y
          x = x * total
    """,
)
def test_mixed_dtypes_get_the_plainest_exact_form(patch):
    check_migration(patch)


def test_a_twin_that_makes_its_result_contiguous_needs_a_contiguous_target():
    check_migration("  x = x.contiguous()\n- x.masked_fill_(y > 2, 0)\n+ x = x.masked_fill(y > 2, 0)")
    check_migration("  x = x.t()\n  x.masked_fill_(y.t() > 2, 0)")


def test_the_dtype_is_kept_where_a_trainer_may_turn_autocast_on():
    before, after = sides("""
          import torch
          import lightning
          def block(x, weight):
              out = torch.mm(x, weight)
        -     out += x
        +     out = out.clone().add_(x)
              return out
    """)
    check_text(before, after)
    main = """
def main():
    with torch.autocast("cpu"):
        return block(torch.randn(3, 3), torch.randn(3, 3, requires_grad=True))
"""
    old, new = (run({"main.py": code.replace("import lightning", "") + main}) for code in (before, after))
    assert (str(new.returned.dtype), new.differs_from(old)) == ("torch.bfloat16", None)


@pytest.mark.parametrize("imports", ["", "import torch\n"])
def test_assume_tensors_rewrites_what_nothing_shows(imports):
    before, after = sides("""
          def join(a, b):
        -     a += b
        +     a = a + b
              return a
    """)
    check_text(imports + before, imports + before)
    check_text(imports + before, imports + after, ASSUME_TENSORS)


def test_assume_tensors_keeps_the_alias_checks():
    code = "def join(a, b):\n    old = a\n    a += b\n    return a, old\n"
    assert check_text(code, code, ASSUME_TENSORS).declined


def test_a_variable_called_f_does_not_make_a_file_use_torch():
    code = "import sympy\ndef pivot(A, F):\n    F.inv()\n    A[0, :] = 1\n    return A\n"
    assert not check_text(code, code).findings


def test_the_fix_of_a_suspect_keeps_the_dtype_as_its_program_may_work():
    before, after = sides("""
          import torch
          import lightning
          def block(x, weight):
              gate = torch.sigmoid(torch.mm(x, weight))
        -     gate *= x
        +     gate = gate.clone().mul_(x)
              return gate
    """)
    assert [each.severity for each in api.check_source(before)] == ["suspect"]
    check_text(before, after)
    main = """
def main():
    with torch.autocast("cpu"):
        return block(torch.randn(3, 3), torch.randn(3, 3))
"""
    old, new = (run({"main.py": code.replace("import lightning", "") + main}) for code in (before, after))
    assert (str(new.returned.dtype), new.differs_from(old)) == ("torch.bfloat16", None)
