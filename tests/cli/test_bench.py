import opregistry
from support.command_line import command
from support.tiny_models import EXAMPLE


def test_each_route_is_checked_timed_and_profiled(device):
    timings = opregistry.load(EXAMPLE).bench(shapes={"data": [2, 3, 32, 32]}, device=device, seconds=0)
    assert [each.route for each in timings[:3]] == [
        "run()",
        "run(native=False)",
        'compile(precision="float32")',
    ]
    for each in timings[:3]:
        assert each.error < 1e-4 and "float32[2, 3, 32, 32]" in each.inputs
        assert list(each.nodes.values()) == sorted(each.nodes.values(), reverse=True) != []


def test_the_command_prints_them():
    done = command("bench", EXAMPLE, "-i", EXAMPLE / "star.png", "--seconds", "0")
    assert "On the given input" in done.out and "median ms" in done.out
    assert done.out.count("Slowest in") == 3
