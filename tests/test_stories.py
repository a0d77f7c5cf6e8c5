"""Stories on the simulator. `make simulate` plays thousands more.

To keep a story that it has found, paste it into a test that calls `assert_keeps_the_rules`.
"""

import pytest
from simulator import generate
from simulator.play import play
from simulator.shrink import shrink


def assert_keeps_the_rules(story):
    if breaches := play(story).breaches:
        _, first = breaches[0]
        pytest.fail(f"{first}\n\n{shrink(story, first.check)}", pytrace=False)


@pytest.mark.parametrize("seed", range(36))
def test_a_random_fortnight_keeps_the_rules(seed):
    assert_keeps_the_rules(generate.story(seed))


def test_a_slow_node_is_drained_repaired_and_returned():
    assert_keeps_the_rules("""
        cluster nodes=8 nics=2 switches=2
        night
        break slow-node w3 35
        night
        hunt --drain
        repair w3
        hunt --recheck --resume
        night
    """)


def test_a_seed_always_gives_the_same_fourteen_nights():
    story = generate.story(7)
    assert story == generate.story(7) != generate.story(8)
    assert story.count("\nnight") == 14
